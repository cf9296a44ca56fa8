"""The controller asks each agent's player for actions, and keeps what it has seen this episode."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl._utils.errors import DIVERGED, RunError
from marl.policies.base import PolicyNet
from marl.policies.player import Player
from marl.replay.buffer import CPU
from marl.replay.candidates import legal_moves
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Candidates, Decision, Inputs, widen
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Actions, Array, Group, Step

ALL = slice(None)
MEMORY = "history", "depth", "holding", "actions", "state"  # what a checkpoint keeps
Question = Callable[[PolicyNet, Inputs], Tensor]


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
        self.team_codecs = [ObservationCodec(other.observation_space) for other in player.team]
        self.sparse = False  # whether to show the player only the worlds in which it decides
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
            deciding = acting & ~self.repeating(step)
            self.holding[deciding] = self.player.repeat
            self.holding -= acting
        self.extras = {}
        if self.player.state_size:
            self.state[self.depth == 0] = 0
            self.extras["state"] = self.state.copy()
        if deciding.any():
            self._remember(step, deciding)
            worlds = np.flatnonzero(deciding.any(0)) if self.sparse else ALL
            self._follow(self.player.act(self.inputs(step, deciding, worlds)), deciding, worlds)
        ended = (step.terminated[:, slots] | step.truncated[:, slots]).T
        if ended.any():  # it may come back within the episode, with a clean memory
            self.depth[ended] = self.holding[ended] = 0
        return deciding

    def inputs(self, step: Step, acting: Array, worlds: Array | slice = ALL) -> Inputs:
        def tensor(array: Array) -> Tensor:
            return torch.from_numpy(array[:, worlds]).to(self.device)

        def teammates(group: Group, codec: ObservationCodec) -> Inputs:
            alive = tensor(step.acting[:, group.slots].T)
            return Inputs(widen(tensor(_rows(step, group)), codec), alive.long(), alive)

        name, team = self.group.name, self.player.team
        rows = _rows(step, self.group) if self.player.history == 1 else self.history
        inputs = Inputs(widen(tensor(rows), self.obs_codec), tensor(self.depth), tensor(acting))
        if self.player.state_size:
            inputs.state = tensor(self.state)
        if name in step.masks:
            inputs.masks = tensor(step.masks[name].swapaxes(0, 1))
        if name in step.afterstates:
            inputs.candidates = self._candidates(step, acting, worlds)
        if team:
            pairs = zip(team, self.team_codecs, strict=True)
            inputs.team = {group.name: teammates(group, codec) for group, codec in pairs}
        return inputs

    def preview(self, step: Step) -> Inputs:
        """What the player would read if it moved now. Nothing is remembered."""
        copy = deepcopy(self, {id(self.player): self.player})
        acting = step.acting[:, self.group.slots].T & self.seats
        copy.state[copy.depth == 0] = 0
        copy._remember(step, acting)
        return copy.inputs(step, acting)

    def _candidates(self, step: Step, acting: Array, worlds: Array | slice) -> Candidates:
        movers, actions = legal_moves(step, self.group)
        world, agent = np.divmod(movers, self.group.size)
        shown = np.arange(acting.shape[1])[worlds]
        owners = agent * len(shown) + shown.searchsorted(world)
        moves = [step.afterstates[self.group.name], owners, actions]
        if not (mine := acting[agent, world]).all():
            moves = [column[mine] for column in moves]
        return Candidates(*(torch.from_numpy(column).to(self.device) for column in moves))

    def _follow(self, decision: Decision, deciding: Array, worlds: Array | slice) -> None:
        new = deciding[:, worlds, None]
        self.actions[:, worlds] = np.where(new, _array(decision.actions), self.actions[:, worlds])
        if not np.isfinite(self.actions).all():
            raise RunError(f"an action of {self.group.name!r} is not finite: {DIVERGED}")
        if decision.state is not None:
            self.state[:, worlds] = np.where(new, _array(decision.state), self.state[:, worlds])
        self.extras |= {f"extras.{name}": _array(x) for name, x in decision.extras.items()}

    def _remember(self, step: Step, deciding: Array) -> None:
        if self.history.size:
            latest = _rows(step, self.group)[deciding]
            window = np.concatenate([self.history[deciding][:, 1:], latest], axis=1)
            fresh = self.depth[deciding] == 0
            window[fresh] = latest[fresh]
            self.history[deciding] = window
        self.depth += deciding

    def repeating(self, step: Step) -> Array:
        """Whose latest decision still holds, and is still legal."""
        holding = self.holding > 0
        if self.group.name not in step.masks:
            return holding
        codec = self.action_codec
        options = codec.firsts + self.actions[..., : len(codec.branches)].astype(int)
        masks = step.masks[self.group.name].swapaxes(0, 1)
        return np.asarray(holding & np.take_along_axis(masks, options, -1).all(-1))


class Moves(NamedTuple):
    real: Actions  # for the batch
    unit: Actions  # for the replay
    deciding: Array  # bool [world, slot]
    extras: dict[str, Array]  # further columns of the replay


class Controller:
    """Every seat's player. Call it on every step, so that memories stay in order."""

    def __init__(self, controllers: Sequence[GroupController]) -> None:
        self.controllers = controllers

    def __call__(self, step: Step, guests: Sequence[GroupController] = ()) -> Moves:
        """`guests` hold, for now, the seats that no other controller has."""
        unit: dict[str, Array] = {}
        extras: dict[str, Array] = {}
        codecs, deciding = {}, np.zeros_like(step.acting)
        for controller in (*self.controllers, *guests):
            name, seats = controller.group.name, controller.seats
            leads = name not in unit
            deciding[:, controller.group.slots] |= controller.move(step).T
            _merge(unit, name, controller.actions, seats)
            for kind, values in controller.extras.items():
                # A group's first player decides which columns the replay gets.
                column = extras.get(key := f"{kind}.{name}")
                if leads or (column is not None and column.shape[2:] == values.shape[2:]):
                    _merge(extras, key, values, seats)
            codecs[name] = controller.action_codec
        real = {name: codecs[name].from_unit(unit[name]) for name in unit}
        return Moves(real, unit, deciding, extras)

    @torch.no_grad()
    def ask(self, step: Step, slot: int, question: Question) -> Array | None:
        """What the first network that plays a slot's group says of that slot, in world 0."""
        for part in self.controllers:
            slots, net = part.group.slots, part.player.net
            if net and slots.start <= slot < slots.stop:
                answers = question(net, part.inputs(step, step.acting[:, slots].T))
                return answers[slot - slots.start, 0].numpy()
        return None

    def state_dict(self) -> dict[str, Any]:
        return {
            str(index): {name: getattr(controller, name) for name in MEMORY}
            for index, controller in enumerate(self.controllers)
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, arrays in state.items():
            for name, saved in arrays.items():
                getattr(self.controllers[int(index)], name)[...] = saved


def _rows(step: Step, group: Group) -> Array:
    """The group's observations, as `[agent, world, 1, feature]`."""
    seen = step.observations[group.name]
    return seen.reshape(*seen.shape[:2], 1, -1).swapaxes(0, 1)


def _merge(found: dict[str, Array], key: str, values: Array, seats: Array) -> None:
    """Puts one player's `values` into `found[key]`, `[world, agent, ...]`, beside any other's."""
    if key in found:
        mine = np.expand_dims(seats, tuple(range(2, values.ndim)))
        values = np.where(mine, values, found[key].swapaxes(0, 1))
    found[key] = values.swapaxes(0, 1)


def _array(values: Any) -> Array:
    return np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
