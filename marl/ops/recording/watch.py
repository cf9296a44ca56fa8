"""Finds the Python state that a function reads, so that no replay outlives a change to it.

Each line is looked at before it runs. The names on it are looked up in every object that has been
reached so far, starting from the function. This finds all that the line can read, and a little
more. Each find gets a guard. Anything that cannot be guarded refuses the recording.
"""

import dis
import gc
import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cache, cached_property, partial
from numbers import Number
from operator import getitem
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
from torch.utils.hooks import RemovableHandle

from marl.ops.recording.guards import Guards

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
OURS = ("marl.",)  # whose code is never replaced, and names each attribute that it reads
# Ours call `unrecordable` where that applies. Torch's only builds an operation at its first use.
TRUSTED = ("marl.ops.", "marl.replay.", "torch._ops")
CONSTANTS: tuple[type, ...] = (NoneType, Number, str, bytes, slice, range, Enum, EllipsisType)
CONSTANTS += (GetSetDescriptorType, type(inspect.Attribute.name))  # `__dict__`; a tuple's field
CONSTANTS += (
    UnionType,
    np.generic,
    np.dtype,
    np.ufunc,
    torch.dtype,
    torch.device,
    torch.memory_format,
)
WRAPPERS = (MethodType, staticmethod, classmethod, property, cached_property, partial)
WRAPPED = "__self__", "__func__", "fget", "fset", "func", "args", "keywords"
MOST_ITEMS, MOST_BYTES = 256, 4096  # in a container or an array that is checked at each replay
# What every torch module has. These matter only if they are not empty.
NEVER_REBOUND = {"__doc__", "__dict__", *vars(torch.nn.Module())} - {"training"}
HEAP_TYPE = 1 << 9  # the flag of a class that is not written in C


class Watch:
    def __init__(self, *roots: object) -> None:
        self.refusal: str | None = None
        self.guards = Guards()
        self._names: set[str] = set()
        self._namespaces: list[tuple[Mapping[str, Any], type | None]] = []
        self._reached: dict[Any, Any] = {}  # objects by id, and what has been looked at
        self._generators: dict[np.random.Generator, Any] = {}
        self.guards.add("a hook", getattr, RemovableHandle, "next_id")  # which each new one takes
        self._reach(roots, "self")

    @contextmanager
    def tracing(self, on: bool = True) -> Iterator[None]:
        before, collecting = sys.gettrace(), gc.isenabled()
        gc.disable()  # or other code's finalisers and callbacks would pass for the function's own
        sys.settrace(self._trace if on else None)
        try:
            yield
        finally:
            sys.settrace(before)
            if collecting:
                gc.enable()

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
        if not (frame.f_globals.get("__name__", "").startswith(OURS) and _is_code(value)):
            self.guards.add(name, dict.get, frame.f_globals, name)
        for attribute in chain[1:]:
            if not (isinstance(value, ModuleType) and _is_pure(value.__name__)):
                break
            value, name = getattr(value, attribute, None), f"{name}.{attribute}"
        self._reach(value, name)

    def _look_up(self, namespace: Mapping[str, Any], name: str, kind: type | None) -> None:
        # A property hides an instance's own entry. It is traced like any other code.
        if name in namespace and not isinstance(inspect.getattr_static(kind, name, 0), property):
            ours = namespace.get("__module__", "").startswith(OURS) and _is_code(namespace[name])
            if not (ours or name in NEVER_REBOUND):
                self.guards.add(name, getitem, namespace, name)
            if name not in NEVER_REBOUND or namespace[name]:
                self._reach(namespace[name], name)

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
            self.guards.add(name, np.ndarray.tobytes, value)
        elif isinstance(value, tuple | frozenset | list | deque | set | dict):
            self._container(value, name)
        elif isinstance(value, WRAPPERS):
            self._reach(tuple(getattr(value, part, None) for part in WRAPPED), name)
        else:
            self._object(value, name)

    def _tensor(self, tensor: Tensor, name: str) -> None:
        if tensor.layout is not torch.strided or not tensor.is_leaf:
            return self._refuse(f"it keeps the tensor `{name}` from an earlier call")
        self.guards.add(name, Tensor.data_ptr, tensor)
        if self.guards.add(name, getattr, tensor, "requires_grad"):
            self.guards.add(f"{name}.grad", getattr, tensor, "grad")
        self._reach((tensor._backward_hooks, vars(tensor) or None), name)

    def _container(self, container: Any, name: str) -> None:
        if len(container) > MOST_ITEMS and not isinstance(container, tuple):
            return self._refuse(f"it reads `{name}`, which is long")
        if not isinstance(container, tuple | frozenset):
            self.guards.add(name, frozenset if isinstance(container, set) else len, container)
        for key in container if isinstance(container, dict) else ():
            self.guards.add(name, dict.get, container, key)
        for index in range(len(container) if isinstance(container, list | deque) else 0):
            self.guards.add(name, getitem, container, index)
        for item in (*container, *(container.values() if isinstance(container, dict) else ())):
            self._reach(item, name)
        if hasattr(container, "__dict__") and _package(type(container).__module__) not in PURE:
            self._object(container, name)

    def _object(self, value: Any, name: str) -> None:
        """A module, a class, a function or an instance."""
        is_module, is_code = isinstance(value, ModuleType), _is_code(value)
        origin = value.__name__ if is_module else getattr(value, "__module__", None) or "builtins"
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
            for index, variable in enumerate(value.__code__.co_freevars):
                cell = (value.__closure__ or ())[index]
                self._reach(self.guards.add(variable, getattr, cell, "cell_contents"), variable)
            self._reach((value.__defaults__, value.__kwdefaults__), name)
            if not vars(value):
                return
        self._reach(value.__bases__ if isinstance(value, type) else type(value), name)
        self.guards.add(f"the attributes of {name}", len, vars(value))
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


def _is_code(value: Any) -> bool:
    return isinstance(value, ModuleType) or (callable(value) and hasattr(value, "__name__"))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_pure(module: str) -> bool:
    return _package(module) in PURE and not module.startswith(STATEFUL)
