"""Bots: an environment's own, and a user's function or torch module."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.random import Generator
from torch import nn

from marl._utils.errors import EnvError, MarlError, users_traceback
from marl.policies.player import Player
from marl.policies.randomness import SEEDS, seeded
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Decision, Inputs
from marl.spaces.masks import MASK
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Array, Batch, Group


class _Bot(Player):
    """Decides from the latest observation alone, so it can be run on replayed ones too."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.obs_codec = ObservationCodec(group.observation_space)
        self.action_codec = ActionCodec(group.action_space)

    def act(self, inputs: Inputs) -> Decision:
        acting = inputs.acting.cpu().numpy()
        actions = np.zeros((*acting.shape, self.action_codec.size), np.float32)
        if acting.any():
            rows = inputs.observations[:, :, -1].cpu().numpy()[acting]
            masks = None if inputs.masks is None else inputs.masks.cpu().numpy()[acting]
            chosen = self.choose(acting.nonzero()[0], rows, masks)
            actions[acting] = self.action_codec.to_unit(chosen.reshape(len(rows), -1))
        return Decision(actions)

    def choose(self, seats: Array, rows: Array, masks: Array | None) -> Array:
        raise NotImplementedError

    def _legal(self, real: Array, masks: Array | None) -> bool:
        """Whether all the actions `[row, size]` may be played."""
        codec = self.action_codec
        picks = real[:, : len(codec.branches)]
        within = (picks >= 0) & (picks < codec.branches)
        if not (np.isfinite(real).all() and within.all()):
            return False
        options = codec.firsts + picks.astype(int)
        return masks is None or bool(np.take_along_axis(masks, options, 1).all())


class ScriptedPlayer(_Bot):
    """An environment's own bot."""

    def __init__(self, group: Group, game: Batch) -> None:
        super().__init__(group)
        self.game = game

    def choose(self, seats: Array, rows: Array, masks: Array | None) -> Array:
        like = self.game.now.observations[self.group.name]
        observations = rows.astype(like.dtype).reshape(-1, *like.shape[2:])
        masks = masks if self.group.name in self.game.now.masks else None
        return self.game.bot(self.group.name, np.ascontiguousarray(seats), observations, masks)


class _UsersBot(_Bot):
    """All the random numbers that `function` draws from global generators follow from `rng`."""

    def __init__(self, group: Group, function: Callable[..., Any], rng: Generator) -> None:
        super().__init__(group)
        self.function, self.rng = function, rng
        self.name = getattr(function, "__name__", type(function).__name__)

    def act(self, inputs: Inputs) -> Decision:
        with seeded(self.rng):
            return super().act(inputs)


class FunctionPlayer(_UsersBot):
    """A user's `bot(observation)`, which may also name `agent`, `info` and `action_space`."""

    def __init__(self, group: Group, function: Callable[..., Any], rng: Generator) -> None:
        super().__init__(group, function, rng)
        self.space = deepcopy(group.action_space)  # it has a generator of its own
        parameters = list(inspect.signature(function).parameters.values())
        offered = ("agent", "info", "action_space")
        self.wanted = [p.name for p in parameters if p.name in offered]
        rest = [p for p in parameters if p.name not in offered]
        if not rest or any(
            p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD for p in rest[1:]
        ):
            raise MarlError(f"{self.name} should take an observation, and any of {offered}")
        self.first = rest[0]

    def choose(self, seats: Array, rows: Array, masks: Array | None) -> Array:
        if "action_space" in self.wanted:
            self.space.seed(int(self.rng.integers(SEEDS)))
        legal = [None] * len(rows) if masks is None else masks
        return np.stack([self._one(*each) for each in zip(seats, rows, legal, strict=True)])

    def _one(self, seat: int, row: Array, mask: Array | None) -> Array:
        agent, space = self.group.agents[seat], self.space
        observation = self.obs_codec.decode(row)
        info = {} if mask is None else {MASK: mask.astype(np.int8)}
        if self.obs_codec.space is not self.group.observation_space:  # the mask was part of it
            observation |= info
        offered = {"agent": agent, "info": info, "action_space": space}
        named = {name: offered[name] for name in self.wanted}
        try:
            if self.first.kind == self.first.POSITIONAL_OR_KEYWORD:
                action = self.function(**{self.first.name: observation}, **named)
            else:
                action = self.function(observation, **named)
        except Exception as error:
            raise EnvError(f"{users_traceback(error)}\n{self.name} failed for {agent}") from error
        try:
            real = self.action_codec.encode(action)
            if self._legal(real[None], None if mask is None else mask[None]):
                return real
        except (ValueError, TypeError, LookupError):
            pass
        raise EnvError(f"{self.name} chose {action!r} for {agent}, which is not legal in {space}")


class BatchPlayer(_UsersBot):
    """A user's `player(observations)`, called once for all the agents that must move.

    It may also name `masks`. A torch module gets tensors, and a function gets arrays. It gives an
    action for each row or, for Discrete actions, a score for each action.
    """

    def __init__(self, group: Group, function: Callable[..., Any], rng: Generator) -> None:
        super().__init__(group, function, rng)
        called = function.forward if isinstance(function, nn.Module) else function
        self.wants_masks = "masks" in inspect.signature(called).parameters

    def choose(self, seats: Array, rows: Array, masks: Array | None) -> Array:
        codec, space = self.action_codec, self.obs_codec.space
        is_box = isinstance(space, spaces.Box)
        observations = self.obs_codec.decode(rows).astype(rows.dtype) if is_box else rows
        legal = np.ones((len(rows), codec.discrete), bool) if masks is None else masks
        given: Any = torch.from_numpy if isinstance(self.function, nn.Module) else np.asarray
        named = {"masks": given(legal)} if self.wants_masks else {}
        try:
            with torch.no_grad():
                chosen = np.array(np.asarray(self.function(given(observations), **named)), float)
        except Exception as error:
            raise EnvError(f"{users_traceback(error)}\n{self.name} failed on a batch") from error
        if codec.size == 1 and codec.discrete > 1 and chosen.shape == legal.shape:
            return np.asarray(np.where(legal, chosen, -np.inf).argmax(1))
        if chosen.shape[:1] != (len(rows),) or chosen.size != len(rows) * codec.size:
            raise MarlError(
                f"{self.name} gave the shape {list(chosen.shape)} for {len(rows)} observations: "
                f"a player given as an object gets a batch, and returns [{len(rows)}, {codec.size}]"
            )
        real = chosen.reshape(len(rows), -1)
        real[:, : len(codec.branches)] -= codec.starts
        if not self._legal(real, masks):
            raise EnvError(f"{self.name} chose an action that is not legal in {codec.space}")
        return real
