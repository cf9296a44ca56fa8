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
REPAID = 8  # uses, after which a recording was not wasted
MOST_BYTES = 1 << 26  # of intermediate values; such an update's time is in its arithmetic
Copies = dict[UntypedStorage, UntypedStorage]  # of lasting memory


@dataclass(eq=False)
class Recording:
    signature: list[Any]  # of the arguments
    inputs: list[Tensor]  # where their tensors go
    conditions: list[tuple[Callable[[], bool], bool]]
    program: Program
    written: list[UntypedStorage]  # the lasting memory that it changes
    uses: int = 0


class Recorded:
    """Calls `function`. Tensors that it returns are valid until the next call."""

    def __init__(self, function: Callable[..., Any], enabled: bool = True) -> None:
        self.function, self.enabled = function, enabled
        self.why_eager: str | None = None  # if it has tried to record, and could not
        self.replays = 0
        self._recordings: list[Recording] = []  # for different shapes, arguments and branches
        self._guards, self._guarded = Guards(), False  # those of them all; whether they held
        self._pool: list[UntypedStorage] = []
        self._misses, self._patience = 0, PATIENCE

    def __call__(self, *arguments: Any, again: bool = False) -> Any:
        """`again` says that only tensors and live numbers have changed since the last call."""
        if not self.enabled or listener.get():
            return self.function(*mapped(_dense, arguments))
        if not (again and self._guarded) and (name := self._guards.changed()) is not None:
            if all(recording.uses < REPAID for recording in self._recordings):
                self.why_eager = f"it reads `{name}`, which keeps changing"
            self._recordings, self._guards = [], Guards()
        given = leaves(arguments)
        signature = [torch.is_grad_enabled(), *map(_described, given)]
        recording = self._fitting(signature)
        self._guarded = recording is not None
        if recording is None:
            return self._miss(mapped(_dense, arguments), signature)
        recording.uses += 1
        copy_all(recording.inputs, [x for x in given if isinstance(x, Tensor)])
        if recording.uses == 1:
            return self._check(recording, mapped(_dense, arguments))
        if recording.uses == REPAID:
            self._patience = max(self._patience // 2, PATIENCE)
        self.replays += 1
        return recording.program.run()

    def _fitting(self, signature: list[Any]) -> Recording | None:
        for recording in self._recordings:
            fits = recording.signature == signature
            if fits and all(read() == held for read, held in recording.conditions):
                return recording
        return None

    def _miss(self, arguments: tuple[Any, ...], signature: list[Any]) -> Any:
        self._misses += 1
        if self._misses <= self._patience:
            return self.function(*arguments)
        self._misses, self._patience = 0, 2 * self._patience + 1  # odd, to meet each of two phases
        copies = mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, arguments)
        watch, random = Watch(self.function, *signature), torch.get_rng_state()
        with (real := Tape(watch)), real.listening():
            result = self.function(*arguments)
        watch.check_draws()
        changes = None if (name := watch.guards.changed()) is None else f"it changes `{name}`"
        if reason := real.refusal or watch.refusal or changes:
            self.why_eager = reason
            return result
        with self._trial(real.before, random):
            self.why_eager = self._record(copies, signature, real, watch) or self.why_eager
        return result

    def _record(self, copies: Any, signature: list[Any], real: Tape, watch: Watch) -> str | None:
        """Adds a recording, or says why it cannot or why it will be of no use."""
        inputs, trial = leaves(copies, Tensor), Tape(answers=real.answers)
        try:
            with trial, trial.listening():
                result = self.function(*copies)
        finally:
            copy_all(trial.before, trial.before.values())
        if trial.refusal or trial.before.keys() != real.before.keys():
            return trial.refusal or "it edits one of its arguments in place"
        if not all(isinstance(x, Tensor | None) for x in leaves(result)):
            return "it returns something other than tensors"
        program = Program(trial.calls, trial.views(result), pool := list(self._pool))
        if sum(storage.nbytes() for storage in pool) > MOST_BYTES:
            return "its tensors are so large that a replay would gain nothing"
        self._pool, unused = pool, sum(not recording.uses for recording in self._recordings)
        self._guards.update(watch.guards)
        self._recordings.append(
            Recording(signature, inputs, trial.conditions, program, [*real.before])
        )
        return "its shapes or its branches keep changing" if unused > 1 else None

    def _check(self, recording: Recording, arguments: tuple[Any, ...]) -> Any:
        """Makes the call eagerly, and keeps the recording only if a replay does just the same."""
        written, random = recording.written, torch.get_rng_state()
        before = {storage: storage.clone() for storage in written}
        with (real := Tape()).listening():
            result = self.function(*arguments)
        expected = _bits(result, written)
        with self._trial(before, random):
            same = _bits(recording.program.try_out(real.answers), written) == expected
            self.why_eager = None if same else "a replay of it gave another result"
        if self.why_eager:
            self._recordings.remove(recording)
        return result

    @contextmanager
    def _trial(self, before: Copies, random: Tensor) -> Iterator[None]:
        """Goes back to before the real run. Whatever happens within, its results return."""
        after, random_after = [storage.clone() for storage in before], torch.get_rng_state()
        try:
            copy_all(before, before.values())
            torch.set_rng_state(random)
            yield
        except Exception as error:
            self.why_eager = f"a trial replay failed with {error!r:.80}"
            if "Live" in str(error):
                self.why_eager = "it uses a number that changes in more than plain arithmetic"
        finally:
            copy_all(before, after)
            torch.set_rng_state(random_after)


def _described(x: Any) -> Any:
    return (x.shape, x.dtype, x.requires_grad) if isinstance(x, Tensor) else x


def _dense(x: Any) -> Any:
    """Tensors lie in a replay's buffers in this way, and the order of a sum can depend on it."""
    return x.contiguous() if isinstance(x, Tensor) else x


def _bits(result: Any, written: list[UntypedStorage]) -> list[bytes]:
    tensors = [torch.empty(0, dtype=torch.uint8).set_(storage) for storage in written]
    tensors += [torch.get_rng_state(), *leaves(result, Tensor)]
    return [x.detach().numpy().tobytes() for x in tensors]
