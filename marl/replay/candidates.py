"""Afterstates in the replay: a ring that holds only the legal moves of those who acted."""

from typing import Any

import numpy as np
import torch

from marl.spaces.inputs import Candidates
from marl_envs.batch import Array, Group, Step


def legal_moves(step: Step, group: Group) -> tuple[Array, Array]:
    """For each row of `step.afterstates`: its index into a flat `[world, agent]`, its action."""
    masks = step.masks[group.name]
    movers = np.flatnonzero(step.acting[:, group.slots])
    options = masks.shape[-1]
    mover, action = np.divmod(np.flatnonzero(masks.reshape(-1, options)[movers]), options)
    return movers[mover], action


def _write_round(ring: Array, written: int, values: Array) -> None:
    """Writes after the `written` entries so far, going round the ring as often as needed."""
    while len(values):
        place = written % len(ring)
        part, values = np.split(values, [len(ring) - place])
        ring[place : place + len(part)] = part
        written += len(part)


class CandidateRing:
    def __init__(self, group: Group, rows: int, capacity: int, width: int) -> None:
        self.group = group
        self.features = np.zeros((capacity, width), np.float32)
        self.actions = np.zeros(capacity, np.int32)
        # By [row, agent]. A start counts all moves ever written, so it shows what is overwritten.
        self.starts = np.zeros((rows, group.size), np.int64)
        self.counts = np.zeros((rows, group.size), np.int32)
        self.written = 0

    def add(self, rows: slice, step: Step) -> None:
        movers, actions = legal_moves(step, self.group)
        counts = np.bincount(movers, minlength=self.counts[rows].size)
        self.counts[rows] = counts.reshape(-1, self.group.size)
        self.starts[rows] = (self.written + counts.cumsum() - counts).reshape(-1, self.group.size)
        if len(actions):
            width = self.features.shape[1]  # the game may have added features since the run began
            _write_round(self.features, self.written, step.afterstates[self.group.name][:, :width])
            _write_round(self.actions, self.written, actions)
            self.written += len(actions)

    def holds(self, row: int) -> bool:
        return bool(self.starts[row, 0] >= self.written - len(self.actions))

    def gather(
        self, rows: Array, acting: Array, device: torch.device, taken: Array | None = None
    ) -> Candidates:
        """The moves of those `acting` on `rows`, or only those `taken`; both `[agent, batch]`."""
        counts = (self.counts[rows].T * acting).ravel()
        owners = np.repeat(np.arange(len(counts)), counts)
        shifts = self.starts[rows].T.ravel() - (counts.cumsum() - counts)
        places = (shifts[owners] + np.arange(len(owners))) % len(self.actions)
        if taken is not None:
            kept = self.actions[places] == taken.ravel()[owners]
            owners, places = owners[kept], places[kept]
        found = self.features.take(places, axis=0), owners, self.actions[places]
        return Candidates(*(torch.from_numpy(array).to(device) for array in found))

    def state_dict(self, rows: int) -> dict[str, Any]:
        moves = min(self.written, len(self.actions))
        return {
            "features": self.features[:moves],
            "actions": self.actions[:moves],
            "starts": self.starts[:rows],
            "counts": self.counts[:rows],
            "written": self.written,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        for name in ("features", "actions", "starts", "counts"):
            getattr(self, name)[: len(state[name])] = state[name]
