"""Finds the Python state that a function reads, so that no replay outlives a change to it.

Each line is looked at before it runs. The names on it are looked up in every object that has been
reached so far, starting from the function. This finds all that the line can read, and a little
more. Each find gets a guard. Anything that cannot be guarded refuses the recording.
"""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache, cached_property, partial
from numbers import Number
from operator import call, eq, getitem, is_
from types import (
    CodeType,
    EllipsisType,
    FrameType,
    GetSetDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    UnionType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor

# These packages keep no state that matters, and have no effects but those in `IMPURE`.
PURE = {"torch", "numpy", "pydantic", "builtins", "math", "operator", "_operator", "itertools"}
PURE |= {"functools", "_functools", "collections", "contextlib", "copy", "dataclasses", "abc"}
PURE |= {"typing", "types", "enum", "numbers"}
LIBRARIES = PURE | sys.stdlib_module_names
STATEFUL = ("numpy.random", "torch.random", "torch.serialization", "torch.utils.tensorboard")
IMPURE = {"print", "open", "input", "eval", "exec", "breakpoint", "__import__", "globals", "id"}
IMPURE |= {"load", "loadtxt", "fromfile", "save", "savez", "savetxt"}
# With these, code could read an attribute or a tensor's values without our seeing it.
REFLECTION = {"getattr", "hasattr", "setattr", "delattr", "vars", "attrgetter", "__dict__"}
ESCAPES = {"numpy", "tolist", "__dlpack__", "__array__"}
OURS = ("marl.",)  # whose reflection names each attribute on the same line
TRUSTED = ("marl.ops.", "marl.replay.")  # which call `unrecordable` where that applies
CONSTANTS = (NoneType, Number, str, bytes, slice, range, Enum, EllipsisType, UnionType)
CONSTANTS += (GetSetDescriptorType, type(inspect.Attribute.name))  # `__dict__`; a tuple's field
CONSTANTS += (np.generic, np.dtype, np.ufunc, torch.dtype, torch.device, torch.memory_format)
WRAPPERS = (MethodType, staticmethod, classmethod, property, cached_property, partial)
WRAPPED = "__self__", "__func__", "fget", "fset", "func", "args", "keywords"
MOST_ITEMS, MOST_BYTES = 256, 4096  # in a container or an array that is checked at each replay
HEAP_TYPE = 1 << 9  # the flag of a class that is not written in C


class Watch:
    def __init__(self, *roots: object) -> None:
        self.refusal: str | None = None
        # A guard has a getter, the value that it gave, and a name.
        self._same: tuple[list[Any], ...] = [], [], []
        self._equal: tuple[list[Any], ...] = [], [], []
        self._names: set[str] = set()
        self._namespaces: list[tuple[Mapping[str, Any], type | None]] = []
        self._reached: dict[Any, Any] = {}  # objects by id, and what has been looked at
        self._generators: dict[np.random.Generator, Any] = {}
        self._reach(roots, "self")

    def changed(self) -> str | None:
        """The name of something that is no longer as it was read."""
        (getters, values, _), (others, equals, _) = self._same, self._equal
        with suppress(LookupError, ValueError):  # an item or a variable has gone
            if all(map(is_, map(call, getters), values)) and list(map(call, others)) == equals:
                return None
        for guards, agree in (self._equal, eq), (self._same, is_):
            for get, value, name in zip(*guards, strict=True):
                with suppress(LookupError, ValueError):
                    if agree(get(), value):
                        continue
                return str(name)
        return None

    @contextmanager
    def tracing(self, on: bool = True) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._trace if on else None)
        try:
            yield
        finally:
            sys.settrace(before)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing within it is watched. Only there may a generator be drawn from."""
        with self.tracing(False):
            self.check_draws()
            yield
            self._generators = {rng: rng.bit_generator.state for rng in self._generators}

    def check_draws(self) -> None:
        if any(str(rng.bit_generator.state) != str(old) for rng, old in self._generators.items()):
            self._refuse("it draws from a NumPy generator")

    def _refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if self.refusal or module.startswith(TRUSTED):
            return None
        if (place := (id(code), frame.f_lineno)) not in self._reached:
            self._reached[place] = code
            try:
                self._read_line(frame, module)
            except Exception as error:  # which must not end the real run
                self._refuse(f"following it failed with {error!r:.80}")
        return self._trace

    def _read_line(self, frame: FrameType, module: str) -> None:
        code, library = frame.f_code, _package(module) in LIBRARIES
        names, chains, imports = _lines(code).get(frame.f_lineno, NO_LINE)
        hidden = names & ESCAPES
        if not (library or module.startswith(OURS)):
            hidden |= REFLECTION & {*names, *(chain[0] for chain in chains)}
        if hidden:
            self._refuse(f"it uses `{min(hidden)}`")
        if imports and not library:
            self._refuse("it imports a module")
        for name in (names | {code.co_name}) - self._names:
            self._names.add(name)
            for namespace, kind in list(self._namespaces):
                self._look_up(namespace, name, kind)
        for chain in () if library else chains:
            self._follow(frame, chain)

    def _follow(self, frame: FrameType, chain: list[str]) -> None:
        """A global name, and the attributes after it for as long as they lead through modules."""
        value = frame.f_globals.get(name := chain[0], frame.f_builtins.get(name))
        if (place := (id(frame.f_globals), name)) not in self._reached:
            self._reached[place] = True
            self._guard(self._same, partial(frame.f_globals.get, name), name)
        for attribute in chain[1:]:
            if not (isinstance(value, ModuleType) and _is_pure(value.__name__)):
                break
            value, name = getattr(value, attribute, None), f"{name}.{attribute}"
        self._reach(value, name)

    def _look_up(self, namespace: Mapping[str, Any], name: str, kind: type | None) -> None:
        # A property hides an instance's own entry. It is traced like any other code.
        if name in namespace and not isinstance(inspect.getattr_static(kind, name, 0), property):
            self._guard(self._same, partial(namespace.get, name), name)
            self._reach(namespace[name], name)

    def _guard(self, guards: tuple[list[Any], ...], get: Callable[[], Any], name: str) -> None:
        for column, item in zip(guards, (get, get(), name), strict=True):
            column.append(item)

    def _reach(self, value: Any, name: str) -> None:
        if isinstance(value, CONSTANTS) or type(value) is object or id(value) in self._reached:
            return
        self._reached[id(value)] = value
        if isinstance(value, Tensor):
            self._tensor(value, name)
        elif isinstance(value, np.random.Generator):
            self._generators[value] = value.bit_generator.state
        elif isinstance(value, np.ndarray):
            if value.nbytes > MOST_BYTES or value.dtype == object:
                return self._refuse(f"it reads the array `{name}`")
            self._guard(self._equal, value.tobytes, name)
        elif isinstance(value, tuple | frozenset | list | deque | set | dict):
            self._container(value, name)
        elif isinstance(value, WRAPPERS):
            self._reach(tuple(getattr(value, part, None) for part in WRAPPED), name)
        else:
            self._object(value, name)

    def _tensor(self, tensor: Tensor, name: str) -> None:
        if tensor.layout is not torch.strided or not tensor.is_leaf:
            return self._refuse(f"it keeps the tensor `{name}` from an earlier call")
        self._guard(self._equal, tensor.data_ptr, name)
        for attribute in ("requires_grad", "grad", "_backward_hooks")[
            : 1 + 2 * tensor.requires_grad
        ]:
            self._guard(self._same, partial(getattr, tensor, attribute), f"{name}.{attribute}")
        self._reach((tensor._backward_hooks, vars(tensor) or None), name)

    def _container(self, container: Any, name: str) -> None:
        if len(container) > MOST_ITEMS and not isinstance(container, tuple):
            return self._refuse(f"it reads `{name}`, which is long")
        if not isinstance(container, tuple | frozenset):
            self._guard(self._equal, container.__len__, name)
        if isinstance(container, set) or (isinstance(container, dict) and container):
            self._guard(self._equal, partial(tuple, container), name)
        if isinstance(container, list | deque | dict):
            for key in container if isinstance(container, dict) else range(len(container)):
                self._guard(self._same, partial(getitem, container, key), name)
        for item in (*container, *(container.values() if isinstance(container, dict) else ())):
            self._reach(item, name)
        if hasattr(container, "__dict__") and _package(type(container).__module__) not in PURE:
            self._object(container, name)

    def _object(self, value: Any, name: str) -> None:
        """A module, a class, a function or an instance."""
        is_module = isinstance(value, ModuleType)
        origin = value.__name__ if is_module else getattr(value, "__module__", None) or "builtins"
        is_code = is_module or (callable(value) and hasattr(value, "__name__"))
        if _is_pure(origin) and is_code:
            if value.__name__ in IMPURE or origin == "numpy" == value.__name__:
                self._refuse(f"it uses `{name}`")
            if not isinstance(value, type):
                self._reach(getattr(value, "__self__", None), name)  # as of `items.append`
            return
        foreign = _package(origin) in LIBRARIES and not _is_pure(origin)
        in_c = isinstance(value, type) and not value.__flags__ & HEAP_TYPE
        if foreign or in_c or not hasattr(value, "__dict__"):
            return self._refuse(f"it uses `{name}`")
        if inspect.isfunction(value):
            for variable, cell in zip(
                value.__code__.co_freevars, value.__closure__ or (), strict=True
            ):
                self._guard(self._same, partial(getattr, cell, "cell_contents"), variable)
                self._reach(cell.cell_contents, variable)
            self._reach((value.__defaults__, value.__kwdefaults__), name)
            if not vars(value):
                return
        self._reach(value.__bases__ if isinstance(value, type) else type(value), name)
        self._guard(self._equal, vars(value).__len__, f"{name}'s attributes")
        self._namespaces.append((vars(value), kind := None if is_code else type(value)))
        for known in self._names & vars(value).keys():
            self._look_up(vars(value), known, kind)


Line = tuple[set[str], list[list[str]], set[str]]
NO_LINE: Line = set(), [], set()


@cache
def _lines(code: CodeType) -> dict[int | None, Line]:
    """For each line: the attributes and strings on it, chains like `a.b.c`, and its imports."""
    found, chain = dict[int | None, Line](), list[str]()
    for step in dis.get_instructions(code):
        line = step.positions.lineno if step.positions else None
        names, chains, imports = found.setdefault(line, (set(), [], set()))
        if step.opname.endswith(("_GLOBAL", "LOAD_NAME")):
            chains.append(chain := [step.argval])
        elif step.opname.endswith(("_ATTR", "LOAD_METHOD")):
            names.add(step.argval)
            chain.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            chain = []
            if step.opname == "IMPORT_NAME":
                imports.add(step.argval)
            if step.opcode in dis.hasconst:
                constants = step.argval if isinstance(step.argval, tuple) else [step.argval]
                names.update(text for text in constants if isinstance(text, str))
    return found


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_pure(module: str) -> bool:
    return _package(module) in PURE and not module.startswith(STATEFUL)
