"""The controller asks each agent's player for actions, and keeps what it has seen this episode."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch

from marl._utils.errors import DIVERGED, RunError
from marl.policies.player import Player
from marl.replay.buffer import CPU
from marl.replay.candidates import legal_moves
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Candidates, Decision, Inputs, widen
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Actions, Array, Group, Step


class GroupController:
    """One player in some seats of one group. Its arrays are `[agent, world, ...]`."""

    def __init__(
        self, group: Group, player: Player, seats: Array, device: torch.device = CPU
    ) -> None:
        """`seats` is bool `[world, agent]`."""
        self.group, self.player, self.device = group, player, device
        self.seats = np.ascontiguousarray(seats.T)
        self.obs_codec = ObservationCodec(group.observation_space)
        self.action_codec = ActionCodec(group.action_space)
        shape = self.seats.shape
        remembered = player.history if player.history > 1 else 0
        self.history = np.zeros((*shape, remembered, self.obs_codec.length), self.obs_codec.dtype)
        self.depth = np.zeros(shape, np.int64)  # decisions this episode
        self.holding = np.zeros(shape, np.int64)  # moves for which `actions` still holds
        self.actions = np.zeros((*shape, self.action_codec.size), np.float32)
        self.state = np.zeros((*shape, player.state_size), np.float32)
        self.extras: dict[str, Array] = {}  # of the latest move, for the replay

    def move(self, step: Step) -> Array:
        """Brings `actions` up to date, and returns who decided rather than repeated."""
        slots = self.group.slots
        if step.first.any():
            self.depth[:, step.first] = self.holding[:, step.first] = 0
        acting: Array = step.acting[:, slots].T & self.seats
        deciding = acting
        if self.player.repeat > 1:
            deciding = acting & ((self.holding == 0) | ~self._still_legal(step))
            self.holding[deciding] = self.player.repeat
            self.holding -= acting
        self.extras = {}
        if self.player.state_size:
            self.state[self.depth == 0] = 0
            self.extras["state"] = self.state.copy()
        if deciding.any():
            self._remember(step, deciding)
            self._follow(self.player.act(self.inputs(step, deciding)), deciding)
        ended = (step.terminated[:, slots] | step.truncated[:, slots]).T
        if ended.any():  # it may come back within the episode, with a clean memory
            self.depth[ended] = self.holding[ended] = 0
        return deciding

    def inputs(self, step: Step, acting: Array) -> Inputs:
        def tensor(array: Array) -> torch.Tensor:
            return torch.from_numpy(array).to(self.device)

        name, (agents, worlds) = self.group.name, acting.shape
        rows = self._rows(step)[:, :, None] if self.player.history == 1 else self.history
        inputs = Inputs(widen(tensor(rows), self.obs_codec), tensor(self.depth), tensor(acting))
        if self.player.state_size:
            inputs.state = tensor(self.state)
        if name in step.masks:
            inputs.masks = tensor(step.masks[name].swapaxes(0, 1))
        if name in step.afterstates:
            movers, actions = legal_moves(step, self.group)
            owners = movers % agents * worlds + movers // agents
            moves = step.afterstates[name], owners, actions
            if not (mine := acting.ravel()[owners]).all():
                moves = moves[0][mine], owners[mine], actions[mine]
            inputs.candidates = Candidates(*map(tensor, moves))
        return inputs

    def preview(self, step: Step) -> Inputs:
        """What the player would read if it moved now. Nothing is remembered."""
        copy = deepcopy(self, {id(self.player): self.player})
        acting = step.acting[:, self.group.slots].T
        copy.state[copy.depth == 0] = 0
        copy._remember(step, acting)
        return copy.inputs(step, acting)

    def state_dict(self) -> dict[str, Array]:
        names = "history", "depth", "holding", "actions", "state"
        return {name: getattr(self, name) for name in names}

    def _follow(self, decision: Decision, deciding: Array) -> None:
        np.copyto(self.actions, _array(decision.actions), where=deciding[..., None])
        if not np.isfinite(self.actions).all():
            raise RunError(f"an action of {self.group.name!r} is not finite: {DIVERGED}")
        if decision.state is not None:
            np.copyto(self.state, _array(decision.state), where=deciding[..., None])
        self.extras |= {f"extras.{name}": _array(x) for name, x in decision.extras.items()}

    def _rows(self, step: Step) -> Array:
        seen = step.observations[self.group.name]
        return seen.reshape(*seen.shape[:2], -1).swapaxes(0, 1)

    def _remember(self, step: Step, deciding: Array) -> None:
        if self.history.size:
            latest = self._rows(step)[deciding][:, None]
            window = np.concatenate([self.history[deciding][:, 1:], latest], axis=1)
            fresh = self.depth[deciding] == 0
            window[fresh] = latest[fresh]
            self.history[deciding] = window
        self.depth += deciding

    def _still_legal(self, step: Step) -> Array:
        if self.group.name not in step.masks:
            return np.ones_like(self.seats)
        codec = self.action_codec
        options = codec.firsts + self.actions[..., : len(codec.choices)].astype(int)
        masks = step.masks[self.group.name].swapaxes(0, 1)
        return np.asarray(np.take_along_axis(masks, options, -1).all(-1))


class Moves(NamedTuple):
    real: Actions  # for the batch
    unit: Actions  # for the replay
    deciding: Array  # bool [world, slot]
    extras: dict[str, Array]  # further columns of the replay


class Controller:
    """Every seat's player. Call it on every step, so that memories stay in order."""

    def __init__(self, controllers: Sequence[GroupController]) -> None:
        self.controllers = controllers

    def __call__(self, step: Step) -> Moves:
        unit: dict[str, Array] = {}
        extras: dict[str, Array] = {}
        codecs, deciding = {}, np.zeros_like(step.acting)
        for controller in self.controllers:
            name, seats = controller.group.name, controller.seats
            deciding[:, controller.group.slots] |= controller.move(step).T
            _merge(unit, name, controller.actions, seats)
            for kind, values in controller.extras.items():
                _merge(extras, f"{kind}.{name}", values, seats)
            codecs[name] = controller.action_codec
        real = {name: codecs[name].from_unit(unit[name]) for name in unit}
        return Moves(real, unit, deciding, extras)

    def state_dict(self) -> dict[str, Any]:
        return {str(index): each.state_dict() for index, each in enumerate(self.controllers)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, arrays in self.state_dict().items():
            for name, saved in state[index].items():
                arrays[name][...] = saved


def _merge(found: dict[str, Array], key: str, values: Array, seats: Array) -> None:
    """Puts one player's `values` into `found[key]`, `[world, agent, ...]`, beside any other's."""
    if key in found:
        mine = np.expand_dims(seats, tuple(range(2, values.ndim)))
        values = np.where(mine, values, found[key].swapaxes(0, 1))
    found[key] = values.swapaxes(0, 1)


def _array(values: Any) -> Array:
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)
