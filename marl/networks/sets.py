"""A set network: features that do not depend on the order or the number of entities."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from marl._utils.errors import MarlError
from marl.networks.layers import Linear
from marl.networks.normaliser import Normaliser
from marl.networks.spec import NetworkSpec
from marl.ops.nearest import Columns, Nearest
from marl.spaces.layouts import set_layout
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Array, Group
from marl_envs.entities import Part

EMBEDDING, QUERY = 32, 16


class NearestEntities(nn.Module):
    """For entities with a position: the nearest few, in order, and the mean of them all.

    Each also gets its distance from the closest entity of any other kind, which says whether a
    landmark is taken, or an item attended.
    """

    def __init__(self, own: Columns, lists: Sequence[Columns], kept: int) -> None:
        super().__init__()
        axes = len(own.position)
        others = [
            other
            for other in lists
            if other is not own
            and len(other.position) == axes
            and np.array_equal(other.origin, own.origin)
        ]
        places = np.concatenate([own.values[:0, :axes], *(x.values[:, x.position] for x in others)])
        masks = np.concatenate([own.masks[:0], *(x.masks for x in others)])
        around = Columns(np.ascontiguousarray(places), masks, np.arange(axes), own.origin)
        self.nearest = Nearest(own, around, kept)
        self.normaliser = Normaliser(torch.ones(own.values.shape[1], dtype=torch.bool))

    def forward(self, x: Tensor) -> Tensor:
        return self.nearest(x, self.normaliser.mean, self.normaliser.scale)

    def calibrate(self, rows: Tensor) -> None:
        chosen, flags = self.nearest.select(rows)
        self.normaliser.calibrate(chosen[:, :-1][flags[:, :-1] > 0])


class PooledEntities(nn.Module):
    """For any others, Deep Sets (Zaheer et al., 2017): an embedding's mean and its maximum."""

    columns: Tensor
    masks: Tensor

    def __init__(self, stack: int, own: Columns) -> None:
        super().__init__()
        self.register_buffer("columns", torch.from_numpy(own.values), persistent=False)
        self.register_buffer("masks", torch.from_numpy(own.masks), persistent=False)
        self.normaliser = Normaliser(torch.ones(own.values.shape[1], dtype=torch.bool))
        self.embedding = Linear(stack, own.values.shape[1], EMBEDDING)

    def forward(self, x: Tensor) -> Tensor:
        present = self._present(x)[..., None]
        embedded = self.embedding(self.normaliser(x[..., self.columns])).relu() * present
        return torch.cat([embedded.sum(-2) / present.sum(-2).clamp(min=1), embedded.amax(-2)], -1)

    def calibrate(self, rows: Tensor) -> None:
        self.normaliser.calibrate(rows[:, self.columns][self._present(rows) > 0])

    def _present(self, x: Tensor) -> Tensor:
        return ((x[..., self.masks.clamp(min=0)] > 0) | (self.masks < 0)).float()


class Pointer(nn.Module):
    """Scores the actions that each pick one entity, such as a target (Vinyals et al., 2015).

    The policy's network gives a query. An entity's score is the query times its own key.
    """

    def __init__(self, stack: int, group: Group, part: Part) -> None:
        super().__init__()
        start = sum(before.length for before in group.layout[: group.layout.index(part)])
        self.columns, self.size = slice(start, start + part.length), part.size
        first, self.count = part.first_action or 0, part.count or 0
        self.actions = first, first + self.count
        if first + self.count > getattr(group.action_space, "n", 0):
            raise MarlError(
                f"first_action needs a Discrete action for each entity of {group.name!r}"
            )
        self.normaliser = Normaliser(torch.ones(part.size, dtype=torch.bool))
        self.key = Linear(stack, part.size, QUERY)

    def forward(self, output: Tensor, observations: Tensor) -> Tensor:
        """The query is at the end of `output`, and its scores are added to those actions'."""
        entities = observations[:, :, -1, self.columns].unflatten(-1, (self.count, self.size))
        keys = self.key(self.normaliser(entities)).relu()
        scores = (keys * output[..., None, -QUERY:]).sum(-1)
        before, picks, after = output[..., :-QUERY].tensor_split(self.actions, -1)
        return torch.cat([before, picks + scores, after], -1)

    def calibrate(self, rows: Tensor) -> None:
        self.normaliser.calibrate(rows[:, self.columns].reshape(-1, self.size))


class SetEncoder(nn.Module):
    """The plain values of an observation, normalised, and then the features of each list."""

    plain: Tensor

    def __init__(self, stack: int, group: Group, spec: NetworkSpec) -> None:
        super().__init__()
        layout = set_layout(group)
        if not layout:
            raise MarlError(
                f"network=set needs entities, and {group.name!r} has none: "
                'describe them in metadata["entities"], or set network=mlp'
            )
        ends = accumulate(part.length for part in layout)
        places: list[Array] = [
            np.arange(end - p.length, end) for p, end in zip(layout, ends, strict=True)
        ]
        apart = {p.mask_of: columns for p, columns in zip(layout, places, strict=True)}
        plain, lists = [np.arange(0)], list[Columns]()
        for part, columns in zip(layout, places, strict=True):
            if part.ignore or part.mask_of is not None or not part.length:
                continue
            if part.count is None:
                plain.append(columns)
                continue
            columns = columns.reshape(part.count, part.size)
            masks = apart.get(part.name, np.full(part.count, -1))
            masks = masks if part.mask is None else columns[:, part.mask].copy()
            position, origin = (np.array(x, np.int64) for x in (part.position, part.origin))
            lists.append(Columns(columns, masks, position, origin))
        self._lists = [
            NearestEntities(own, lists, spec.nearest)
            if len(own.position)
            else PooledEntities(stack, own)
            for own in lists
        ]
        self.lists = nn.ModuleList(self._lists)
        self.register_buffer("plain", torch.from_numpy(np.concatenate(plain)), persistent=False)
        self._runs = tuple(slice(int(x[0]), int(x[-1]) + 1) for x in plain[1:]) or (slice(0),)
        codec = ObservationCodec(group.observation_space)
        measured = np.concatenate([np.zeros(codec.pixels, bool), codec.measured()])
        self.normaliser = Normaliser(torch.from_numpy(measured)[self.plain])

    def forward(self, x: Tensor) -> Tensor:
        """`[agent, batch, time, value]` to `[agent, batch, time, feature]`."""
        plain = self.normaliser(torch.cat([x[..., run] for run in self._runs], -1))
        return torch.cat([plain, *(each(x) for each in self._lists)], -1)

    def calibrate(self, rows: Tensor) -> None:
        self.normaliser.calibrate(rows[:, self.plain])
        for each in self._lists:
            each.calibrate(rows)
