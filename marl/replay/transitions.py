"""A saved replay as plain arrays of transitions, for use outside this package."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl.replay.links import ACTED, DUE, NONE, TERMINAL
from marl.spaces.actions import ActionCodec
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Array, Group


def transitions(saved: Mapping[str, Any], group: Group, worlds: int) -> dict[str, Array]:
    """One row for each of `group`'s completed actions, oldest first, from `Replay.state_dict`."""
    links, columns, name = saved["links"], saved["columns"], group.name
    if f"observations.{name}" not in columns:
        raise MarlError(f"the replay holds no observations of {name!r}, since no learner read them")
    order = np.argsort(links["serial"], kind="stable")
    places, agents = np.nonzero(links["following"][order, group.slots] != NONE)
    rows, slots = order[places], group.slots.start + agents
    after = links["following"][rows, slots]

    obs_codec = ObservationCodec(group.observation_space)
    action_codec = ActionCodec(group.action_space)
    observations = np.asarray(columns[f"observations.{name}"])
    actions = action_codec.from_unit(np.asarray(columns[f"actions.{name}"])[rows, agents])
    actions[:, : len(action_codec.branches)] += action_codec.starts
    terminated = links["flags"][rows, slots] & TERMINAL > 0
    found = {
        "step": links["serial"][rows],
        "world": rows % worlds,
        "agent": agents,
        "observation": obs_codec.widen(observations[rows, agents]),
        "action": actions if action_codec.continuous else actions.astype(np.int64),
        "reward": links["reward"][rows, slots],
        "next_observation": obs_codec.widen(observations[after, agents]),
        "terminated": terminated,
        "truncated": ~terminated & (links["flags"][after, slots] & (ACTED | DUE) == DUE),
    }
    if (masks := columns.get(f"masks.{name}")) is not None:
        masks = np.asarray(masks)
        found |= {"mask": masks[rows, agents], "next_mask": masks[after, agents]}
    return found
