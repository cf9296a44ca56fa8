"""Batched simulators, which step all of their worlds in one call, with NumPy or torch arrays."""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from marl._utils.errors import EnvError, MarlError
from marl.adapters.agents import AgentSpec
from marl.adapters.checks import warn_of_lost_values
from marl.adapters.external import AdaptedBatch
from marl.adapters.failures import ANY_ERROR, close_quietly, env_error
from marl.adapters.rendering import picture_from
from marl.adapters.spec import EnvSpec
from marl.adapters.writing import (
    decode_actions,
    encode_observations,
    to_numpy,
)
from marl.spaces.observations import MASK
from marl_envs.batch import Actions, Array, Batch, Group, Step


class SimulatorBatch(AdaptedBatch):
    """A subclass fills `now` from one kind of simulator. If that fails, all its worlds do."""

    def __init__(
        self, env_spec: EnvSpec, agent_spec: AgentSpec, worlds: int, render: bool = False
    ) -> None:
        self._render, self._broken = render, False
        self._device: Any = None  # of its tensors; actions go to it as they came
        self.env = self._make(env_spec, worlds)
        super().__init__(env_spec, agent_spec, worlds)
        self._seeds = np.random.default_rng()

    @classmethod
    @abstractmethod
    def describe(cls, env: Any) -> AgentSpec:
        """Who plays in it."""

    @abstractmethod
    def _reset(self, seed: int) -> None:
        """Begins an episode in every world."""

    @abstractmethod
    def _step(self, actions: Actions, acting: Array) -> None:
        """Moves `acting`, bool `[world, slot]`, and resets the worlds that `now.first` marks."""

    @abstractmethod
    def _picture(self) -> Any:
        """Of world 0."""

    def reset(self, seed: int | None = None) -> Step:
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        self.now.done[:] = True
        return self._advance(None, seed)

    def step(self, actions: Actions) -> Step:
        return self._advance(actions)

    def frame(self) -> Array:
        return picture_from(self._picture, self.name)

    def close(self) -> None:
        super().close()
        close_quietly(self.env)

    def _make(self, env_spec: EnvSpec, worlds: int) -> Any:
        env = env_spec.make(self._render, worlds)
        made = getattr(env, "worlds" if isinstance(env, Batch) else "num_envs", None)
        if made != worlds:
            close_quietly(env)
            raise MarlError(
                f"{env_spec.name} made {made} worlds where {worlds} were needed: give the factory "
                "a num_envs parameter, and choose its value with --set num_envs=N"
            )
        return env

    def _advance(self, actions: Actions | None, seed: int | None = None) -> Step:
        acting = self.now.acting & ~self.now.done[:, None]
        self._begin_step()
        try:
            with self._guarded(), self.watchdog:
                if self._broken:
                    self.env, self._broken = self._make(self.env_spec, self.worlds), False
                    actions = None
                if actions is None:
                    self._reset(self._new_seed() if seed is None else seed)
                else:
                    self._step(actions, acting)
                for world, problem in self._problems():
                    raise EnvError(f"in world {world}, {problem}")
        except EnvError as error:
            self.env_spec.failures.absorb(error)
            close_quietly(self.env)
            self._drop(slice(None))
            self._broken, self.now.afterstates = True, {}
        return self.now

    def _new_seed(self) -> int:
        return int(self._seeds.integers(2**31))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except EnvError as error:
            raise EnvError(f"{self.name}: {error}") from None
        except ANY_ERROR as error:
            raise env_error(error, f"{self.name} raised this error") from error

    def _numpy(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            self._device = value.device
        elif isinstance(value, Mapping):
            return {key: self._numpy(part) for key, part in value.items()}
        elif isinstance(value, tuple):
            return tuple(map(self._numpy, value))
        return to_numpy(value)

    def _native(self, group: Group, rows: Array) -> Any:
        """Action rows `[..., size]` as arrays of the simulator's own kind."""
        return decode_actions(self.action_codec[group.name], rows, self._tensor)

    def _tensor(self, array: Array) -> Any:
        if self._device is None:
            return array
        return sys.modules["torch"].as_tensor(array, device=self._device)

    def _show(self, group: Group, place: Any, observations: Any, mask: Any = None) -> None:
        """Writes observations, and any masks, to `place`: an index into `[world, agent]`."""
        codec, now, seen = self.obs_codec[group.name], self.now, self._numpy(observations)
        if isinstance(seen, Mapping) and MASK in seen:
            mask, seen = seen[MASK], codec.declared_part(seen)
        rows = now.observations[group.name]
        try:
            rows[place] = encode_observations(codec, seen, rows[place].shape[:-1])
            warn_of_lost_values(codec, group.name, seen)
            if mask is not None and group.name in now.masks:
                self.masked.add(group.name)
                now.masks[group.name][place] = to_numpy(mask)
        except (ValueError, TypeError, LookupError) as error:
            raise EnvError(
                f"the observations or masks of {group.name!r} do not fit their space ({error})"
            ) from None
