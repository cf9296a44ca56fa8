"""Batched simulators, which step all of their worlds in one call, with NumPy or torch arrays."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl.adapters.external import ExternalBatch, Shard
from marl.spaces.nested import assemble
from marl_envs.batch import Actions, Array, Batch, Group


class Simulator(Shard):
    """All the worlds of a batch."""

    def __init__(self, batch: ExternalBatch, worlds: slice) -> None:
        super().__init__(batch, worlds)
        self._device: Any = None  # of its tensors; actions go to it as they came
        self.env = env = batch.env_spec.make(batch.render, batch.worlds)
        made = getattr(env, "worlds" if isinstance(env, Batch) else "num_envs", None)
        if made != batch.worlds:
            self.close()
            raise MarlError(
                f"{batch.name} made {made} worlds where {batch.worlds} were needed: give the "
                "factory a num_envs parameter, and choose its value with --set num_envs=N"
            )

    def numpy(self, value: Any, worlds: Any = ...) -> Any:
        """Some `worlds` of each array or tensor in `value`. Anything else is left as it is."""
        if isinstance(value, Mapping):
            return {key: self.numpy(part, worlds) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(self.numpy(part, worlds) for part in value)
        if hasattr(value, "detach"):
            self._device, value = value.device, value.numpy(force=True)
        by_world = isinstance(value, np.ndarray) and value.shape[:1] == (self.batch.worlds,)
        return value[worlds] if by_world else value

    def native(self, array: Array) -> Any:
        """`array` as one of the simulator's own kind."""
        if self._device is None:
            return array
        return sys.modules["torch"].as_tensor(array, device=self._device)

    def rows(self, group: Group, actions: Actions) -> Array:
        """The group's actions as `[world, agent, size]`."""
        return np.reshape(actions[group.name], (self.batch.worlds, group.size, -1))

    def native_actions(self, group: Group, rows: Array) -> Any:
        """From rows `[..., size]`, an array for each part of the action space."""
        codec = self.out.action_codec[group.name]
        return assemble(codec.space, {p.path: self.native(p.values(rows)) for p in codec.parts})

    def show(self, group: Group, worlds: Any, seats: Any, seen: Any, info: Any = None) -> None:
        """`seen` and `info` are those of just these worlds."""
        final = not self.now.acting[:, group.slots][worlds, seats].all()
        self.out.show(group.name, (worlds, seats), repr(group.name), seen, info, self.env, final)
