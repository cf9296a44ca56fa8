"""Turns a tape into steps on fixed memory. A run of compiled calls is one step."""

from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload

from marl.ops.calls import Routine, as_table
from marl.ops.recording import elementwise, indexing
from marl.ops.recording.tape import Buffer, Call, View, buffers, copy_all, leaves, mapped
from marl.ops.threads import run_table

Step = Callable[[], object]


class Program:
    """`pool` is the memory for intermediate values. Programs that never run at once share it."""

    def __init__(self, calls: list[Call], result: Any, pool: list[UntypedStorage]) -> None:
        calls = _needed(calls, returned := buffers(result))
        self._memory: dict[Buffer, UntypedStorage] = {}
        self._place(calls, returned, pool)
        self.result = self._tensors(result)
        self._kept: list[Any] = [calls]  # whatever the tables point to
        self._written: dict[Step, list[Tensor]] = {}  # by each host function
        self.steps: list[Step] = []
        each: list[Any] = [step for call in calls for step in self._steps(call)]
        for compiled, run in groupby(each, lambda step: isinstance(step, list)):
            if compiled:
                table = as_table([word for entry in run for word in entry])
                self.steps.append(partial(run_table, table))
            else:
                self.steps += run

    def run(self) -> Any:
        for step in self.steps:
            step()
        return self.result

    def try_out(self, answers: list[list[Tensor]]) -> Any:
        """Runs with the `answers` of a tape in place of the host functions."""
        given = iter(answers)
        for step in self.steps:
            if step in self._written:
                copy_all(self._written[step], next(given))
            else:
                step()
        return self.result

    def _place(self, calls: list[Call], returned: set[Buffer], pool: list[UntypedStorage]) -> None:
        """Each value gets the memory that was freed last, which is the likeliest to be cached."""
        last = {buffer: call for call in calls for buffer in call.reads | call.writes}
        free = list(pool)
        for call in calls:
            views = leaves(call.arguments, View)
            touched = {view.buffer: None for view in views if view.buffer.storage is None}
            for buffer in touched:
                if buffer not in self._memory:
                    sizes = range(buffer.size, 2 * buffer.size + 1)
                    fits = [index for index, x in enumerate(free) if x.nbytes() in sizes]
                    if not fits:
                        pool.append(UntypedStorage(buffer.size))
                    self._memory[buffer] = free.pop(fits[-1]) if fits else pool[-1]
            for buffer in touched:
                if last[buffer] is call and buffer not in returned:
                    free.append(self._memory[buffer])

    def _tensors(self, tree: Any) -> Any:
        def tensor(x: Any) -> Any:
            if type(x) is not View:
                return x
            storage: Any = self._memory.get(x.buffer, x.buffer.storage)
            return x.on(storage)

        return mapped(tensor, tree)

    def _steps(self, call: Call) -> list[Any]:
        """Entries of a table, which are lists, or else functions."""
        target, arguments = call.target, self._tensors(call.arguments)
        if isinstance(target, Routine):
            return [target.entry(*arguments)]
        if not isinstance(target, OpOverload):
            step = partial(target, *arguments[0], *arguments[1])
            if call.once:
                self._written[step] = arguments[1]
            return [step]
        if found := indexing.lowered(target, *arguments) or elementwise.lowered(target, *arguments):
            self._kept.append(found)
            return [routine.entry(*call) for routine, *call, _ in found]
        return [_torch_step(target, *arguments)]


def _needed(calls: list[Call], returned: set[Buffer]) -> list[Call]:
    """Those that have an effect, or that lead to one."""
    wanted, found = set(returned), []
    for call in reversed(calls):
        draws = torch.Tag.nondeterministic_seeded in getattr(call.target, "tags", ())
        if call.once or draws or any(b.storage is not None or b in wanted for b in call.writes):
            wanted |= call.reads
            found.append(call)
    return found[::-1]


def _torch_step(op: OpOverload, args: Any, kwargs: Any, result: Any) -> Step:
    """Calls `op` so that its result lands in `result`."""
    if op._schema.is_mutable and all(x.alias_info for x in op._schema.returns):
        return partial(op._op, *args, **kwargs)
    if isinstance(result, Tensor) and (writing := _with_out(op)):
        return partial(writing._op, *args, **kwargs, **{writing._schema.arguments[-1].name: result})
    results = leaves(result, Tensor)
    return lambda: copy_all(results, leaves(op(*args, **kwargs), Tensor))


@cache
def _with_out(op: OpOverload) -> Any:
    """The form of `op` that writes into a tensor which it is given, if it has one."""
    wanted = [(x.name, str(x.type)) for x in op._schema.arguments]
    for form in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        *given, last = form._schema.arguments or [None]
        if last and last.is_out and [(x.name, str(x.type)) for x in given] == wanted:
            return form
    return None
