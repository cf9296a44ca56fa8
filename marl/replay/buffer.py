"""One preallocated buffer of joint steps, which every learner in a run samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.ops.calls import unrecordable
from marl.ops.rowwise import gather
from marl.replay import links
from marl.replay.candidates import CandidateRing
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Candidates, Inputs, Sequences, widen
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Actions, Array, Batch, Group, Step

CPU = torch.device("cpu")
SEQUENCES = "a recurrent network's sequences differ in length from one batch to the next"
SLICE_BYTES = 1 << 24
SPARE_MOVES = 1.5  # trained play may have more legal moves than the random play that was surveyed


@dataclass(frozen=True)
class Contents:
    """What the run's learners read. Nothing else is stored."""

    observed: Collection[str]  # groups
    afterstates: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # as in `Probe`
    state: int = 0  # the length of the global state
    teams: Sequence[Sequence[int]] = ()  # slots that a learner treats as one agent
    payers: Mapping[int, Sequence[int]] = field(default_factory=dict)  # whose rewards a slot sums
    gammas: Mapping[int, float] = field(default_factory=dict)  # by slot
    info: Collection[str] = ()  # keys of the agents' `info`
    extras: int = 0  # a guess at the floats that learners add to a row

    def columns(self, batch: Batch) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        """The shape and type of each column of one row."""
        found: dict[str, Any] = {"state": ((self.state,), np.dtype(np.float32))}
        for key in self.info:
            found[f"info.{key}"] = (len(batch.agents) + len(self.teams),), np.dtype(np.float32)
        for group in batch.groups:
            name, action_codec = group.name, ActionCodec(group.action_space)
            found[f"actions.{name}"] = (group.size, action_codec.size), np.dtype(np.float32)
            if name in self.observed:
                obs_codec = ObservationCodec(group.observation_space)
                found[f"observations.{name}"] = (group.size, obs_codec.length), obs_codec.dtype
                if name in batch.now.masks:
                    found[f"masks.{name}"] = (group.size, action_codec.discrete), np.dtype(bool)
        return found

    def row_bytes(self, batch: Batch) -> int:
        total: float = sum(
            prod(shape) * kind.itemsize for shape, kind in self.columns(batch).values()
        )
        for width, moves in self.afterstates.values():
            total += 4 * (width + 1) * moves * SPARE_MOVES + 12 * len(batch.agents)
        return ceil(total) + 17 * (len(batch.agents) + len(self.teams)) + 4 * self.extras + 8


class Replay:
    """Each world has its own ring of rows. Observations are stored once, in their own dtype.

    The columns lie on `storage`, and samples arrive on `device`.
    """

    def __init__(
        self,
        batch: Batch,
        size: int,
        contents: Contents,
        device: torch.device = CPU,
        storage: torch.device = CPU,
    ) -> None:
        self.worlds, self.groups, self.turn_based = batch.worlds, batch.groups, batch.turn_based
        self.contents, self.device, self.storage = contents, device, storage
        self.length = max(size // self.worlds, 2)
        self.capacity = rows = self.length * self.worlds
        self.obs_codec = {g.name: ObservationCodec(g.observation_space) for g in self.groups}
        self.action_codec = {g.name: ActionCodec(g.action_space) for g in self.groups}
        self.agents = agents = len(batch.agents)
        # A team has a slot of its own, after the agents', with links like theirs.
        self.members = _membership(contents.teams, agents)  # [agent, team]
        slots = agents + len(contents.teams)
        payers = [contents.payers.get(slot, [slot]) for slot in range(agents)]
        self._payers = _membership([*payers, *contents.teams], agents).astype(np.float32)
        self._decay = np.array([contents.gammas.get(slot, 1.0) for slot in range(slots)])
        self._decay **= 1 / agents if batch.turn_based else 1  # a decision comes once a round
        self.links = links.Links.empty(rows, self.worlds, slots)
        self.closed = self.links.open.copy()  # [world, slot]: the rows that the latest step closed
        self.columns = {
            name: torch.from_numpy(np.zeros((rows, *shape), kind)).to(storage)
            for name, (shape, kind) in contents.columns(batch).items()
        }
        self.rings = {
            group.name: CandidateRing(group, rows, ceil(rows * moves * SPARE_MOVES) + 4096, width)
            for group in self.groups
            if group.name in contents.afterstates
            for width, moves in [contents.afterstates[group.name]]
        }
        self.rewards, self.bonuses, self.flags = map(
            torch.from_numpy, (self.links.reward, self.links.bonus, self.links.flags)
        )
        self.written = 0  # batched steps
        self.oldest = 0  # the serial of the oldest rows whose afterstates are all still held
        self.extent = np.zeros(2, np.int64)  # `oldest` and `filled`, for kernels

    @property
    def filled(self) -> int:
        return min(self.written, self.length) * self.worlds

    def add(
        self,
        step: Step,
        actions: Actions,
        deciding: Array,
        learning: Array,
        state: Array | None = None,
        extras: Mapping[str, Array] | None = None,
    ) -> None:
        """Stores a step and the actions (in unit form) chosen on seeing it.

        Of the agents `deciding`, only those `learning` are ever sampled. `extras` are columns
        `[world, agent, ...]` by name, which are made when they first appear.
        """
        start = self.written % self.length * self.worlds
        rows = slice(start, start + self.worlds)
        parts = {"actions": actions, "observations": step.observations, "masks": step.masks}
        given = {f"{kind}.{name}": x for kind, part in parts.items() for name, x in part.items()}
        for key, extra in (extras or {}).items():
            self._allocate(key, extra)
        for key, values in {**given, **(extras or {}), "state": state}.items():
            if values is not None and (column := self.columns.get(key)) is not None:
                target: Any = column.numpy() if column.is_cpu else column  # which is quicker
                values = values.reshape(self.worlds, *target.shape[1:])
                target[rows] = values if column.is_cpu else torch.from_numpy(values)

        # A truncated agent with no legal move left has no value to bootstrap from.
        playable = np.ones_like(deciding)
        for group in self.groups:
            if group.name in self.rings:
                playable[:, group.slots] = False  # final positions come without afterstates
            elif group.name in step.masks and step.truncated.any():
                playable[:, group.slots] = self.action_codec[group.name].playable(
                    step.masks[group.name]
                )
        flags = [deciding, learning, step.terminated, step.truncated, playable]
        rewards = step.rewards
        if self.contents.teams:
            flags = list(map(np.hstack, zip(flags, self._of_teams(step, *flags), strict=True)))
        if self.contents.teams or self.contents.payers:
            rewards = rewards @ self._payers
        for key in self.contents.info:
            self._add_info(self.columns[f"info.{key}"], step.info[key], rows)
        self.closed = links.write(
            self.links, start, self.written, rewards, step.done, self._decay, *flags
        )
        if (holding := step.acting & ~deciding).any():
            self.links.flags[rows, : self.agents][holding] |= links.HOLDING
        self.written += 1
        self.oldest = max(self.oldest, self.written - self.length)
        for ring in self.rings.values():
            ring.add(rows, step)
            while self.oldest < self.written and not ring.holds(
                self.oldest % self.length * self.worlds
            ):
                self.oldest += 1
        self.extent[:] = self.oldest, self.filled

    def slots_of(self, groups: Sequence[Group]) -> slice:
        """The slot of the team that `groups` form, if they do, or else those of the one group."""
        for index, team in enumerate(self.contents.teams, self.agents):
            if groups[0].slots.start in team:
                return slice(index, index + 1)
        return groups[0].slots

    def inputs(self, group: Group, rows: Tensor, acting: Tensor, history: int) -> Inputs:
        """What `group` saw on `rows`, where `acting` is `[batch, slot]`."""
        name, acting = group.name, acting[:, group.slots].T.contiguous()
        depth, past = rows.new_ones(acting.shape), rows[None]
        if history > 1:
            past = rows.new_empty(*acting.shape, history)
            links.recall((self.links, rows, group.slots.start), (past, depth))
        seen = torch.empty(0)
        if name in self.contents.observed:
            seen = gather(self.columns[f"observations.{name}"], past.flatten(1)).to(self.device)
            seen = widen(seen.unflatten(1, (len(rows), max(history, 1))), self.obs_codec[name])
        inputs = Inputs(seen, depth.to(self.device), acting.to(self.device))
        if f"masks.{name}" in self.columns:
            inputs.masks = self.read(f"masks.{name}", rows)
        if f"state.{name}" in self.columns:
            inputs.state = self.read(f"state.{name}", rows)
        if name in self.rings:
            inputs.candidates = self.candidates(group, rows, acting)
        return inputs

    def candidates(
        self, group: Group, rows: Tensor, acting: Tensor, taken: Tensor | None = None
    ) -> Candidates:
        """The afterstates of those `acting` on `rows`, or only those of the actions `taken`."""
        unrecordable("the number of afterstates differs from one batch to the next")
        chosen = None if taken is None else taken.cpu().numpy()
        return self.rings[group.name].gather(
            rows.numpy(), acting.cpu().numpy(), self.device, chosen
        )

    def sequences(
        self, group: Group, rows: Tensor, starts: Tensor, history: int, burn_in: int
    ) -> Sequences:
        """The steps from each of `starts` up to the matching one of `rows`, in the same world."""
        unrecordable(SEQUENCES)
        firsts, which = np.unique(starts.numpy(), return_inverse=True)
        times = self.links.serial[rows.numpy()] - self.links.serial[starts.numpy()]
        grid = (firsts + self.worlds * np.arange(times.max() + 1)[:, None]) % self.capacity
        steps = torch.from_numpy(grid.ravel())
        inputs = self.inputs(group, steps, self.flagged(steps, links.DUE), history)
        fresh = self.links.previous[grid][..., group.slots] == links.NONE
        return Sequences(
            inputs,
            self.read(f"state.{group.name}", torch.from_numpy(firsts)),
            inputs.acting.view(-1, *grid.shape),
            torch.from_numpy(np.ascontiguousarray(fresh.transpose(2, 0, 1))).to(self.device),
            torch.from_numpy(times * len(firsts) + which).to(self.device),
            burn_in,
        )

    def reward_bounds(self, slots: slice) -> tuple[float, float, float, float]:
        """So far: the least and the greatest reward, the soonest termination, the longest life."""
        least, greatest, soonest, longest = self.links.bounds[0, slots].T.tolist()
        return min(least), max(greatest), min(soonest), max(longest)

    def closed_rewards(self, slots: slice) -> Array:
        closed = self.links.following[: self.filled, slots] != links.NONE
        return np.asarray(self.links.reward[: self.filled, slots][closed])

    def earlier(self, rows: Array, steps: Array | int) -> Array:
        """The rows that many `steps` before `rows` in the same worlds, or the oldest held."""
        back = np.minimum(steps, self.links.serial[rows] - self.oldest)
        return np.asarray((rows - back * self.worlds) % self.capacity)

    def flagged(self, rows: Tensor, flag: int) -> Tensor:
        """Bool `[batch, slot]`. It stays on the CPU, as `rows` do."""
        found = rows.new_empty(len(rows), self.flags.shape[1], dtype=torch.bool)
        links.flagged((self.flags, rows, flag), (found,))
        return found

    def read(self, column: str, rows: Tensor) -> Tensor:
        """`[agent, batch, ...]` from a `[row, agent, ...]` column."""
        return gather(self.columns[column], rows[None]).to(self.device)

    def abandon_episodes(self, worlds: Array | slice = slice(None)) -> None:
        """Forgets the open actions of worlds that have failed, or could not be restored."""
        for rows in self.links.open, self.links.latest, self.links.final:
            rows[worlds] = links.NONE
        self.links.age[worlds] = 0

    def state_dict(self) -> dict[str, Any]:
        filled = max(self.filled, self.worlds)
        return {
            "written": self.written,
            "oldest": self.oldest,
            "links": {name: array[:filled] for name, array in self.links._asdict().items()},
            "columns": {name: column[:filled] for name, column in self.columns.items()},
            "rings": {name: ring.state_dict(filled) for name, ring in self.rings.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written, self.oldest = state["written"], state["oldest"]
        self.extent[:] = self.oldest, self.filled
        for name, array in state["links"].items():
            getattr(self.links, name)[: len(array)] = array
        for name, array in state["columns"].items():
            self._allocate(name, np.asarray(array[:1]))
            # A slice at a time, so that a lazily read checkpoint is never in memory twice.
            count = SLICE_BYTES // max(self.columns[name][0].nbytes, 1) + 1
            for start in range(0, len(array), count):
                rows = torch.as_tensor(array[start : start + count])
                self.columns[name][start : start + len(rows)] = rows
        for name, ring in self.rings.items():
            ring.load_state_dict(state["rings"][name])

    def _add_info(self, column: Tensor, values: Array, rows: slice) -> None:
        """Like a reward, a value adds to the action that is open."""
        values, opened = np.hstack([values, values @ self.members]), self.links.open
        places = opened != links.NONE
        cells = opened[places].astype(np.int64), places.nonzero()[1]
        column[cells] += torch.from_numpy(values[places]).to(column)
        column[rows] = 0

    def _allocate(self, key: str, like: Array) -> None:
        if key not in self.columns:
            column = np.zeros((self.capacity, *like.shape[1:]), like.dtype)
            self.columns[key] = torch.from_numpy(column).to(self.storage)

    def _of_teams(
        self, step: Step, deciding: Array, learning: Array, dead: Array, cut: Array, playable: Array
    ) -> list[Array]:
        """The same flags for each team. It decides when any member does, and outlives them all."""
        members = self.members
        moves = deciding @ members
        truncated = cut @ members & ~moves & ~(step.acting @ members)
        # If a time limit finds a member waiting for its turn, the team's last action is dropped.
        waiting = (self.links.open[:, : self.agents] != links.NONE) & ~dead
        terminated = step.done[:, None] & ~truncated & ~(waiting @ members)
        return [moves, ~(~learning @ members), terminated, truncated, (cut & playable) @ members]


def _membership(teams: Sequence[Sequence[int]], agents: int) -> Array:
    """Bool `[slot, team]`."""
    found = np.zeros((agents, len(teams)), bool)
    for index, team in enumerate(teams):
        found[list(team), index] = True
    return found
