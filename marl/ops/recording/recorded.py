"""A function that is recorded once it has been called often, and from then on is replayed.

A replay gives the same bits as the function itself, so it never matters which of the two ran.

1. The function runs as usual, while a `Watch` finds the Python state that it reads.
2. If it changed none, it is undone and runs again as a trial, with stand-ins for the numbers that
   change. That tape becomes a `Program`. The results of the real run are then put back.
3. The next call that fits is made both ways. If every bit agrees, later ones are replayed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from marl.ops.calls import listener
from marl.ops.recording.guards import Guards
from marl.ops.recording.program import Program
from marl.ops.recording.tape import Tape, copy_all, leaves, mapped
from marl.ops.recording.watch import Watch

PATIENCE = 15  # eager calls before an attempt to record. Each one that is wasted doubles it
MOST_RECORDINGS = 32  # for different shapes, arguments and branches
REPAID = 8  # uses, after which a recording was not wasted
MOST_BYTES = 1 << 26  # of intermediate values; such an update's time is in its arithmetic


@dataclass(eq=False)
class Recording:
    signature: list[Any]  # of the arguments
    inputs: list[Tensor]  # where their tensors go
    conditions: list[tuple[Callable[[], bool], bool]]
    guards: Guards
    program: Program
    written: list[UntypedStorage]  # the lasting memory that it changes
    uses: int = 0


class Recorded:
    """Calls `function`. Tensors that it returns are valid until the next call."""

    def __init__(self, function: Callable[..., Any], enabled: bool = True) -> None:
        self.function, self.enabled = function, enabled
        self.why_eager: str | None = None  # if it has tried to record, and could not
        self.replays = 0
        self._recordings: list[Recording] = []
        self._guarded: set[Recording] = set()  # those whose guards are known to hold
        self._pool: list[UntypedStorage] = []
        self._misses, self._patience = 0, PATIENCE

    def __call__(self, *arguments: Any, again: bool = False) -> Any:
        """`again` says that only tensors and live numbers have changed since the last call."""
        if not again:
            self._guarded.clear()
        if not self.enabled or listener.get():
            return self.function(*arguments)
        given = leaves(arguments) if arguments else []
        signature = [torch.is_grad_enabled(), *map(_described, given)]
        if recording := self._fitting(signature):
            recording.uses += 1
            if given:
                copy_all(recording.inputs, [x for x in given if isinstance(x, Tensor)])
            if recording.uses == 1:
                return self._check(recording, arguments)
            if recording.uses == REPAID:
                self._patience = max(self._patience // 2, PATIENCE)
            self.replays += 1
            return recording.program.run()
        self._guarded.clear()
        self._misses += 1
        if self._misses <= self._patience:
            return self.function(*arguments)
        self._misses, self._patience = 0, 2 * self._patience + 1  # odd, to meet each of two phases
        return self._record(arguments, signature)

    def _fitting(self, signature: list[Any]) -> Recording | None:
        for recording in self._recordings:
            if recording.signature != signature:
                continue
            if all(read() == held for read, held in recording.conditions):
                if recording in self._guarded or (name := recording.guards.changed()) is None:
                    self._guarded.add(recording)
                    return recording
                self._recordings.remove(recording)
                if recording.uses < REPAID:
                    self.why_eager = f"it reads `{name}`, which keeps changing"
                break
        return None

    def _record(self, arguments: tuple[Any, ...], signature: list[Any]) -> Any:
        watch, random = Watch(self.function, *signature), torch.get_rng_state()
        copies = mapped(_copy, arguments)
        with (real := Tape(watch)), real.listening():
            result = self.function(*arguments)
        watch.check_draws()
        changes = None if (name := watch.guards.changed()) is None else f"it changes `{name}`"
        self.why_eager = real.refusal or watch.refusal or changes
        if self.why_eager:
            return result
        written = [storage for storage, _ in real.before.values()]
        with _kept(written):
            copy_all(written, [before for _, before in real.before.values()])
            torch.set_rng_state(random)
            try:
                self._recordings.append(self._trial(copies, signature, real, watch))
            except Exception as error:
                self.why_eager = str(error) if type(error) is _Refusal else _failed(error)
        if len(self._recordings) > MOST_RECORDINGS and not self._recordings.pop(0).uses:
            self.why_eager = "its shapes or its branches keep changing"
        return result

    def _trial(self, copies: Any, signature: list[Any], real: Tape, watch: Watch) -> Recording:
        inputs, trial = leaves(copies, Tensor), Tape(answers=real.answers)
        try:
            with trial, trial.listening():
                result = self.function(*copies)
        finally:
            for storage, before in trial.before.values():
                storage.copy_(before)
        if trial.refusal or trial.before.keys() != real.before.keys():
            raise _Refusal(
                trial.refusal or "it changes a tensor that it was given, or that it made"
            )
        if not all(isinstance(x, Tensor | None) for x in leaves(result)):
            raise _Refusal("it returns something other than tensors")
        program = Program(trial.calls, trial.views(result), pool := list(self._pool))
        if sum(storage.nbytes() for storage in pool) > MOST_BYTES:
            raise _Refusal("its tensors are so large that a replay would gain nothing")
        self._pool, written = pool, [storage for storage, _ in trial.before.values()]
        return Recording(signature, inputs, trial.conditions, watch.guards, program, written)

    def _check(self, recording: Recording, arguments: tuple[Any, ...]) -> Any:
        """Makes the call eagerly, and keeps the recording only if a replay does just the same."""
        before, random = [storage.clone() for storage in recording.written], torch.get_rng_state()
        with (real := Tape()).listening():
            result = self.function(*arguments)
        expected = _bits(result, recording.written)
        with _kept(recording.written):
            copy_all(recording.written, before)
            torch.set_rng_state(random)
            try:
                same = _bits(recording.program.try_out(real.answers), recording.written) == expected
                self.why_eager = None if same else "a replay of it gave another result"
            except Exception as error:
                self.why_eager = _failed(error)
        if self.why_eager:
            self._recordings.remove(recording)
        return result


class _Refusal(Exception):
    pass


def _failed(error: Exception) -> str:
    if "Live" in str(error):
        return "it passes a number that changes to a function; only arithmetic can follow one"
    return f"a trial replay failed with {error!r:.80}"


def _described(x: Any) -> Any:
    return (x.shape, x.stride(), x.dtype, x.requires_grad) if isinstance(x, Tensor) else x


def _copy(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return torch.empty_like(x).copy_(x)


def _bits(result: Any, written: list[UntypedStorage]) -> list[bytes]:
    tensors = [torch.empty(0, dtype=torch.uint8).set_(storage) for storage in written]
    tensors += [torch.get_rng_state(), *leaves(result, Tensor)]
    return [x.detach().numpy().tobytes() for x in tensors]


@contextmanager
def _kept(written: list[UntypedStorage]) -> Iterator[None]:
    """Whatever happens within it, this memory and torch's generator are afterwards as before."""
    saved, random = [storage.clone() for storage in written], torch.get_rng_state()
    try:
        yield
    finally:
        copy_all(written, saved)
        torch.set_rng_state(random)
