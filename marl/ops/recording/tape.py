"""A tape: the calls that a function makes on tensors, and the memory that each reads and writes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass
from inspect import getclosurevars, isfunction
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from marl.ops.calls import Arguments, Routine, listener
from marl.ops.recording.live import Live
from marl.ops.recording.watch import Watch

UNSET = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
UNDECLARED = {"running_mean", "running_var"}  # which batch norm changes without saying so


@dataclass(eq=False)
class Buffer:
    """Memory. It has a `storage` if it outlives the function, as weights do."""

    size: int
    storage: UntypedStorage | None = None


@dataclass(frozen=True)
class View:
    """A tensor, as a place in a buffer."""

    buffer: Buffer
    dtype: torch.dtype
    layout: tuple[Any, ...]  # the offset, the shape and the strides

    def on(self, storage: UntypedStorage) -> Tensor:
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


@dataclass
class Call:
    """A torch operation, a routine or a host function, with its arguments and its result."""

    target: Any
    arguments: Any
    reads: set[Buffer]
    writes: set[Buffer]
    once: bool = False  # a host function, which has effects and so is never called twice


class Tape(TorchDispatchMode):
    """Follows a function that runs within `listening`. Entered too, it sees torch's operations.

    Given the `answers` of an earlier tape it makes a trial, in which no host function is called.
    """

    def __init__(self, watch: Watch | None = None, answers: list[Any] | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watch, self._given = watch, None if answers is None else iter(answers)
        self.calls: list[Call] = []
        self.answers: list[list[Tensor]] = []  # what each host function wrote
        self.conditions: list[tuple[Callable[[], bool], bool]] = []
        self.before: dict[UntypedStorage, UntypedStorage] = {}  # copies of what it changed
        self.refusal: str | None = None
        self._buffers: dict[StorageWeakRef, Buffer] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = listener.set(self)
        try:
            with self.watch.tracing() if self.watch else nullcontext():
                yield
        finally:
            listener.reset(token)

    @contextmanager
    def paused(self) -> Iterator[None]:
        token = listener.set(None)
        try:
            with self.watch.paused() if self.watch else nullcontext():
                yield
        finally:
            listener.reset(token)

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def views(self, tree: Any) -> Any:
        return mapped(self._view, tree)

    def run_routine(
        self, routine: Routine, reads: Arguments, writes: Arguments, parts: int
    ) -> None:
        with self.paused():
            self._keep(writes)
            self._note(routine, (reads, writes, parts), writes)
            routine(reads, writes, parts)

    def on_host(self, function: Any, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        with self.paused():
            held = [*getattr(function, "args", ()), *(getattr(function, "__defaults__", ()) or ())]
            held += getclosurevars(function).nonlocals.values() if isfunction(function) else ()
            if leaves(held, Tensor):  # a replay would leave those as they are now
                self.refuse("it gives `on_host` a function that holds tensors: put them in `reads`")
            self._keep(writes)
            self._note(function, (reads, writes), writes).once = True
            if self._given:
                copy_all(writes, next(self._given))
            else:
                function(*reads, *writes)
                self.answers.append([tensor.clone() for tensor in writes])

    def live(self, read: Callable[[], Any]) -> Any:
        with self.paused():
            return Live(read) if self._given else read()

    def fill(self, number: Tensor, read: Callable[[], Any]) -> None:
        with self.paused():
            self._note(lambda out: out.fill_(read()), ((), [number.fill_(read())]), [number])

    def condition(self, read: Callable[[], bool]) -> bool:
        with self.paused():
            self.conditions.append((read, holds := read()))
            return holds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if listener.get() is not self:
            return op(*args, **kwargs)
        with self.paused():
            given = leaves((args, kwargs), Tensor)
            if not all(map(_plain, given)):
                self.refuse("it uses a tensor that is sparse, complex or not on the CPU")
                return op(*args, **kwargs)
            named = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
            names = [a.name for a in op._schema.arguments if a.is_write or a.name in UNDECLARED]
            changed = [named.get(name) for name in names]
            self._keep(changed)
            self.views(given)  # whatever is unknown by now is older than this run
            result = op(*args, **kwargs)
            if objection := _objection(op, given, result):
                self.refuse(objection)
                return result
            made = [x for x in leaves(result, Tensor) if _key(x) not in self._buffers]
            self._buffers |= {_key(x): Buffer(x.untyped_storage().nbytes()) for x in made}
            reshapes = torch.Tag.inplace_view in op.tags
            if reshapes and self._view(args[0]).buffer.storage is not None:
                self.refuse("it reshapes a lasting tensor in place")
            if (made or changed) and not reshapes and op._opname not in UNSET:
                self._note(op, (args, kwargs, result), (made, changed), given)
            return result

    def _view(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        storage = x.untyped_storage()
        buffer = self._buffers.setdefault(_key(x), Buffer(storage.nbytes(), storage))
        return View(buffer, x.dtype, (x.storage_offset(), x.shape, x.stride()))

    def _note(self, target: Any, arguments: Any, writes: Any, reads: Any = None) -> Call:
        read, written = (self.views(x) for x in (arguments if reads is None else reads, writes))
        self.calls.append(Call(target, self.views(arguments), buffers(read), buffers(written)))
        return self.calls[-1]

    def _keep(self, written: Any) -> None:
        """Copies the lasting memory that is about to change, so that the run can be undone."""
        for x in leaves(written, Tensor):
            if (storage := self._view(x).buffer.storage) is not None and storage not in self.before:
                self.before[storage] = storage.clone()


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied within its tuples, lists, dicts and mutable dataclasses."""
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([mapped(function, x) for x in tree])
    if isinstance(tree, dict):
        return {key: mapped(function, x) for key, x in tree.items()}
    if _is_record(tree):
        vars(found := copy(tree)).update(mapped(function, vars(tree)))
        return found
    return function(tree)


def leaves(tree: Any, kind: Any = object) -> list[Any]:
    """What `mapped` would visit, of one kind."""
    found = []
    for x in tree if isinstance(tree, tuple | list) else [tree]:
        if isinstance(x, tuple | list):
            found += leaves(x, kind)
        elif isinstance(x, dict) or _is_record(x):
            found += leaves([*(x if isinstance(x, dict) else vars(x)).values()], kind)
        elif isinstance(x, kind):
            found.append(x)
    return found


def _is_record(x: Any) -> bool:
    return hasattr(kind := type(x), "__dataclass_params__") and not kind.__dataclass_params__.frozen


def buffers(tree: Any) -> set[Buffer]:
    return {view.buffer for view in leaves(tree, View)}


def copy_all(targets: Iterable[Any], sources: Iterable[Any]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _key(x: Tensor) -> StorageWeakRef:
    return StorageWeakRef(x.untyped_storage())


def _plain(x: Tensor) -> bool:
    ordinary = type(x) in (Tensor, torch.nn.Parameter) and x.layout is torch.strided
    return ordinary and x.is_cpu and not (x.is_complex() or x.is_neg() or x._is_zerotensor())


def _objection(op: Any, given: list[Tensor], result: Any) -> str | None:
    if leaves(result, int | float | complex):
        return "it reads a tensor's value in Python, as `item()` and `if tensor:` do"
    by_number = op._opname == "index" and all(x.element_size() > 1 for x in given[1:])
    if torch.Tag.dynamic_output_shape in op.tags and not by_number:
        return f"the shape that `{op._opname}` gives depends on the data"
    if op._opname == "lift_fresh" and result.ndim:  # torch reads those values unseen
        return "it makes a tensor from a list or an array"
    if op._opname.startswith(("resize", "set_")) or not all(map(_plain, leaves(result, Tensor))):
        return f"it uses `{op._opname}`"
    return None
