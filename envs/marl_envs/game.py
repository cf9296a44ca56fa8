"""The base of compiled environments: arrays of state and a kernel that advances them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from gymnasium import Space, spaces
from pydantic import BaseModel, ConfigDict, ValidationError

from marl_envs.batch import MAX_WORLDS, Actions, Array, Batch, Group, Step
from marl_envs.validation import first_problem
from marl_envs.views import ParallelView, aec_view

if TYPE_CHECKING:
    from pettingzoo import AECEnv

    from marl_envs.drawing.scene import Scene

SCENES: dict[str, str] = {}  # a game's scene, both as module:class; the catalog fills it


class Arguments(BaseModel):
    """An environment's keyword arguments."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validates `given`, or raises a ValueError of one line."""
        for name in sorted(given.keys() - cls.model_fields.keys()):
            raise ValueError(cls.refusal(name))
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            path, value, reason = first_problem(error)
            raise ValueError(f"{path[0]}={value!r}: {reason}" if path else reason) from None

    @classmethod
    def refusal(cls, name: str) -> str:
        """Why the argument `name` is not accepted."""
        valid = get_close_matches(name, cls.model_fields) or list(cls.model_fields)
        return f"unknown argument {name!r}; try {', '.join(valid)}"


A = TypeVar("A", bound=Arguments)


class Game(Batch, Generic[A]):
    """A batch whose rules are a compiled kernel.

    A subclass calls `seat` from its constructor, keeps all of its state in `arrays`, and fills
    `now` in place from `begin` and `advance`. An action space is a Box or Discrete. A game with
    shaping rewards sets `now.shaping` to an array like `now.rewards`, after `seat`.
    """

    accepts: ClassVar[type[Arguments]]  # of a game whose constructor is this class's
    stat_names: ClassVar[tuple[str, ...]] = ()
    strict_masks: ClassVar[bool] = True  # a masked action is an error; else the rules must take it
    _remake: Callable[[], Self]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        game = super().__new__(cls)
        game._remake = partial(cls, *args, **kwargs)
        return game

    def __init__(
        self, arguments: A | None = None, worlds: int = 1, seed: int | None = None
    ) -> None:
        if not isinstance(worlds, int | np.integer) or not 1 <= worlds <= MAX_WORLDS:
            raise ValueError(f"worlds={worlds!r} is not a whole number from 1 to {MAX_WORLDS:,}")
        self.arguments, self.worlds = cast(A, arguments), worlds
        self.rng = np.random.default_rng(seed)
        self.arrays: dict[str, Array] = {}
        self._scene: Scene | None = None
        self._every_world = np.arange(worlds)

    @classmethod
    def sized(cls, num_envs: int = 1, **arguments: Any) -> Self:
        if hasattr(cls, "accepts"):
            return cls(cast(A, cls.accepts.parse(arguments)), num_envs)
        return super().sized(num_envs, **arguments)

    @classmethod
    def parallel_env(cls, render_mode: str | None = None, **arguments: Any) -> ParallelView:
        """One world, as a PettingZoo ParallelEnv."""
        return ParallelView(cls.sized(**arguments), cls.__name__, render_mode)

    @classmethod
    def aec_env(cls, render_mode: str | None = None, **arguments: Any) -> "AECEnv[str, Any, Any]":
        """One world, as a PettingZoo AECEnv."""
        return aec_view(cls.sized(**arguments), cls.__name__, render_mode)

    def seat(
        self,
        agents: Mapping[str, tuple[Space[Any], Space[Any]]],
        teams: Sequence[Sequence[str]] | None = None,
    ) -> None:
        super().seat(agents, teams)
        self._safe_range = {group.name: _safe_range(group.action_space) for group in self.groups}
        self.actions: dict[str, Array] = {}
        for group in self.groups:
            does, each = group.action_space, (self.worlds, group.size)
            self.actions[group.name] = np.zeros(each + (does.shape or ()), does.dtype)
        self.stats = np.full((self.worlds, len(agents), len(self.stat_names)), np.nan, np.float32)
        self.now.stats = {name: self.stats[..., i] for i, name in enumerate(self.stat_names)}

    @abstractmethod
    def begin(self, worlds: Array) -> None:
        """Starts episodes in `worlds` (indices), passing the kernel draws from `self.rng`.

        It writes their observations, masks and `acting`.
        """

    @abstractmethod
    def advance(self, worlds: Array) -> None:
        """Plays `self.actions`, which are legal, in `worlds` (indices).

        It writes observations, masks, `acting` and `self.stats`, and sets `rewards`,
        `shaping`, `info`, `terminated` and `truncated`, which start at zero. A world where nobody
        acts is done. Any other worlds are given to `begin` next.
        """

    def afterstates(self) -> dict[str, Array]:
        """`Step.afterstates` for the present positions, in games that offer them."""
        return {}

    def reset(self, seed: int | None = None) -> Step:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.now.done[:] = True
        return self._play()

    def step(self, actions: Actions) -> Step:
        for group in self.groups:
            self._accept(group, actions)
        return self._play()

    def scene(self) -> "Scene | None":
        for kind in type(self).__mro__:
            if path := SCENES.get(f"{kind.__module__}:{kind.__name__}"):
                return cast("Scene", resolve_name(path)(self))
        return None

    def frame(self) -> Array:
        self._scene = self._scene or self.scene()
        return self._scene.frame() if self._scene else super().frame()

    def snapshot(self) -> dict[str, Any]:
        rng, afterstates = self.rng.bit_generator.state, self.now.afterstates
        return deepcopy({"arrays": self._everything(), "rng": rng, "afterstates": afterstates})

    def restore(self, snapshot: Mapping[str, Any]) -> Step:
        for name, array in self._everything().items():
            array[...] = snapshot["arrays"][name]
        self.rng.bit_generator.state = snapshot["rng"]
        self.now.afterstates = dict(snapshot["afterstates"])
        return self.now

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._everything().values())

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying attribute by attribute would part the arrays that are views of one another.
        return self._remake, (), self.snapshot()

    def __setstate__(self, snapshot: Mapping[str, Any]) -> None:
        self.restore(snapshot)

    def _everything(self) -> dict[str, Array]:
        shown = {k: v for k, v in vars(self.now).items() if isinstance(v, np.ndarray)}
        del shown["failed"]  # a game never fails
        shown |= {f"observations.{k}": v for k, v in self.now.observations.items()}
        shown |= {f"masks.{k}": v for k, v in self.now.masks.items()}
        shown |= {f"info.{k}": v for k, v in self.now.info.items()}
        found = {f"now.{k}": v for k, v in shown.items()} | {"now.stats": self.stats}
        for name, array in self.arrays.items():  # records by field, which any format can hold
            fields = {f"{name}.{field}": array[field] for field in array.dtype.names or ()}
            found |= fields or {name: array}
        return found

    def _play(self) -> Step:
        now = self.now
        now.first[:] = now.done
        for outcome in now.rewards, now.shaping, now.terminated, now.truncated, *now.info.values():
            if outcome is not None:
                outcome.fill(0)
        fresh = now.first.nonzero()[0]
        if fresh.size < self.worlds:
            self.advance((~now.first).nonzero()[0] if fresh.size else self._every_world)
        if fresh.size:
            self.begin(fresh)
        if now.acting.all():
            now.done.fill(False)
        else:  # NumPy reduces slowly along a short last axis, and a product does not
            np.logical_not(now.acting @ np.ones(now.acting.shape[1], bool), out=now.done)
        now.afterstates = self.afterstates()
        return now

    def _accept(self, group: Group, actions: Actions) -> None:
        """Copies a group's actions in. Kernels do not check bounds, so this must."""
        kept, space = self.actions[group.name], group.action_space
        given = np.asarray(actions.get(group.name, ()))
        first_axes = (self.worlds,), (self.worlds * group.size,)
        by_world = self.worlds == 1 or given.shape[:1] in first_axes
        if given.size != kept.size or not by_world or given.dtype.kind not in "biuf":
            raise ValueError(f"the group {group.name!r} needs numbers of shape {kept.shape}")
        given = given.reshape(kept.shape)
        if given.dtype == kept.dtype:
            kept[...] = given
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                kept[...] = given
        low, high = self._safe_range[group.name]
        within = low <= kept.min() and kept.max() <= high  # false if any is NaN

        if isinstance(space, spaces.Box):
            if within:
                return
            unset = np.isnan(kept)
            kept[unset] = 0
            # Clipping to arrays along a short last axis is many times slower than to numbers.
            alike = space.low.min() == low and space.high.max() == high
            kept.clip(*((low, high) if alike else (space.low, space.high)), out=kept)
            if not unset.any():
                return
            wrong = unset.reshape(self.worlds, group.size, -1).any(-1)
        else:
            if not within:
                kept.clip(low, high, out=kept)
            wrong = kept != given
            if self.strict_masks and group.name in self.now.masks:
                masks = self.now.masks[group.name]
                firsts = np.arange(0, masks.size, masks.shape[-1]).reshape(kept.shape)
                wrong |= ~masks.take(firsts + kept)
        if wrong.any() and (wrong := wrong & self.now.acting[:, group.slots]).any():
            world, seat = np.argwhere(wrong)[0]
            move = given[world, seat]
            shown = move if move.shape else f"{move.item():g}"
            raise ValueError(f"{group.agents[seat]} may not play {shown} now")


def _safe_range(space: Space[Any]) -> tuple[float, float]:
    """The values that every part of an action may take."""
    if isinstance(space, spaces.Box):
        return space.low.max(), space.high.min()
    if not isinstance(space, spaces.Discrete) or space.start:
        raise ValueError(f"a Game's action space is a Box, or Discrete from 0, not {space}")
    return 0, int(space.n) - 1
