"""Carries to a worker the user's objects that it could not import, and tells when they change."""

import hashlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from cloudpickle import cloudpickle
from pydantic import BaseModel

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.studies.files import is_users

MACHINERY = ("_abc_", "__pydantic_", "__warningregistry__")  # what libraries keep on a class


class Cargo:
    """The objects behind some of `user_code`'s names, ready to be sent."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names: dict[str, str] = {}  # what each is called in a job
        self.digests: list[str] = []
        modules: set[str] = set()
        try:
            for name in names:
                thing, outline = user_code.resolve(name), _Outline()
                self.digests.append(outline.digest(thing))
                self.names[name] = _lasting_name(name, thing, self.digests[-1])
                user_code.live[self.names[name]] = thing
                modules |= outline.modules
            things = {name: user_code.live[name] for name in self.names.values()}
            self.pickled = _pickled(things, modules) if things else b""
        except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
            raise MarlError(
                f"{' or '.join(names)} cannot be sent to a worker ({error}): "
                "define it at the top level of a file of its own"
            ) from None

    def renamed(self, json_text: str) -> str:
        for old, new in self.names.items():
            json_text = json_text.replace(f'{old}"', f'{new}"')
        return json_text


def _lasting_name(name: str, thing: object, digest: str) -> str:
    """A lambda's or an instance's own name depends on what else this process has named."""
    base = name.partition("#")[0]
    defined = vars(sys.modules["__main__"]).get(base.removeprefix(user_code.UNNAMED)) is thing
    return base if defined or isinstance(thing, type) else f"{base}#{digest[:12]}"


def _pickled(things: object, modules: set[str]) -> bytes:
    """The user's modules go along, since the worker may be on a machine that lacks them."""
    with ExitStack() as stack:
        for name in modules & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return bytes(cloudpickle.dumps(things))


class _Outline:
    """Walks an object as pickle would. A pickle itself holds addresses and random names."""

    def __init__(self) -> None:
        self.modules: set[str] = set()  # the user's, among those that were met
        self._seen: dict[int, Any] = {}  # it keeps each alive, so that no id is used twice

    def digest(self, thing: object) -> str:
        """Of its code and its data. It is the same in every process."""
        found = hashlib.sha256()
        for part in self.parts(thing):
            found.update(part if isinstance(part, bytes) else repr(part).encode())
        return found.hexdigest()

    def parts(self, thing: Any) -> Iterator[Any]:
        if thing is None or isinstance(thing, bool | int | float | str | bytes):
            yield thing
        elif isinstance(thing, torch.Tensor | np.ndarray):
            values = thing.numpy(force=True) if isinstance(thing, torch.Tensor) else thing
            yield from (values.shape, values.dtype.name, values.tobytes())
        elif isinstance(thing, set | frozenset):
            yield sorted(map(repr, thing))
        elif id(thing) in self._seen:
            yield getattr(thing, "__name__", "again")
        else:
            self._seen[id(thing)] = thing
            yield type(thing).__name__
            for part in self._contents(thing):
                yield from self.parts(part)

    def _contents(self, thing: Any) -> list[Any]:
        if isinstance(thing, list | tuple):
            return list(thing)
        if isinstance(thing, dict):
            return [part for pair in thing.items() for part in pair]
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_consts, thing.co_names]
        if isinstance(thing, classmethod | staticmethod | property):
            return [thing.fget if isinstance(thing, property) else thing.__func__]
        if isinstance(thing, ModuleType | type | FunctionType):
            return [thing.__name__, *self._definition(thing)]
        try:
            reduced = thing.__reduce_ex__(4)
        except TypeError:  # if cloudpickle cannot take it either, it will say so
            return []
        return [list(p) if isinstance(p, Iterator) else p for p in reduced]

    def _definition(self, thing: ModuleType | type | FunctionType) -> list[Any]:
        home = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        if not is_users(home):
            return [home]
        self.modules.add(home)
        if isinstance(thing, FunctionType):
            used = {
                n: v for n in _names(thing.__code__) if (v := thing.__globals__.get(n, n)) is not n
            }
            closure = [cell.cell_contents for cell in thing.__closure__ or ()]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, closure, used]
        own = {
            name: value
            for name, value in vars(thing).items()
            if not name.startswith(MACHINERY)
            and (not name.startswith("__") or isinstance(value, FunctionType))
        }
        if isinstance(thing, type) and issubclass(thing, BaseModel):
            own |= {name: field.default for name, field in thing.model_fields.items()}
        return [getattr(thing, "__bases__", ()), own]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
