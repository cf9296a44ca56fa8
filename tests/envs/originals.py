"""Plays what `benchmarks/originals.py` recorded in jaxmarl, and finds the steps that differ."""

from pathlib import Path

import numpy as np

from marl_envs import make_batch

RECORDINGS = Path(__file__).parents[1] / "fixtures" / "jaxmarl"
TOLERANCE = 1e-3  # the original computes in float32, and crowds magnify its rounding


def recorded(name):
    with np.load(RECORDINGS / f"{name}.npz") as arrays:
        return dict(arrays)


def kitchen_differences(layout, record):
    """Plays one episode from its start. Row 0 of the record is the reset."""
    game, wrong = make_batch("marl/kitchen-v0", layout=layout), []
    for index, actions in enumerate(record["actions"]):
        step = game.step({"agent": actions}) if index else game.reset()
        ours = {"observations": step.observations["agent"], "done": step.done}
        ours |= {"rewards": step.rewards, "shaping": step.shaping}
        wrong += [(index, k) for k, v in ours.items() if not np.array_equal(v[0], record[k][index])]
    return wrong


def battle_differences(map_name, record):
    """Plays each step in a world of its own, from the original's position and with its luck."""
    steps, self_play = len(record["steps"]), "observations.enemy" in record
    game = make_batch("marl/battle-v0", steps, map=map_name, self_play=self_play)
    units = game.arrays["units"]
    game.reset()
    game.arrays["steps"][:] = record["steps"]
    for field in set(units.dtype.names) - {"order"}:
        units[field] = record.get(f"before.{field}", 0)
    game.luck = lambda worlds: record["luck"].astype(float)
    step = game.step({group.name: record["actions"][:, group.slots] for group in game.groups})

    ours = {"rewards": step.rewards, "done": step.done, "state": game.state()}
    ours |= {f"observations.{name}": seen for name, seen in step.observations.items()}
    ours |= {f"masks.{name}": masks for name, masks in step.masks.items()}
    if not self_play:  # what the living enemies remember
        ours["quarry"] = np.where(units["health"] > 0, units["quarry"], 0)[:, game.allies :]
    wrong = []
    for name, values in ours.items():
        assert values.shape == record[name].shape, name
        gaps = np.abs(values.astype(float) - record[name]).reshape(steps, -1).max(axis=1)
        wrong += [(int(index), name) for index in np.flatnonzero(~(gaps <= TOLERANCE))]
    return sorted(wrong)
