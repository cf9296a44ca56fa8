"""The speed that `marl check` reports for each built-in environment, and the bots on each map."""

import json
from pathlib import Path

import numpy as np

from marl.config.check import check
from marl_envs import make_batch
from marl_envs.battle.units import MAPS
from marl_envs.catalog import CATALOG
from marl_envs.kitchen.layouts import CLASSIC

RESULTS = Path(__file__).parents[1] / "results"
# The argument, its values, the stat, and the episodes. A kitchen leaves nothing to chance.
VARIANTS = {"kitchen": ("layout", CLASSIC, "soups", 1), "battle": ("map", MAPS, "won", 500)}


def bot_score(name, arguments, stat, episodes):
    """The mean of a stat over each world's first episode."""
    game = make_batch(f"marl/{name}-v0", episodes, seed=0, **arguments)
    step, (group,), scores = game.reset(), game.groups, np.full(episodes, np.nan)
    seats = np.tile(np.arange(group.size), episodes)
    while np.isnan(scores).any():
        masks = np.concatenate(step.masks[group.name]) if step.masks else None
        moves = game.bot(group.name, seats, np.concatenate(step.observations[group.name]), masks)
        step = game.step({group.name: moves})
        np.copyto(scores, step.stats[stat][:, 0], where=step.done & np.isnan(scores))
    return float(scores.mean())


def bots():
    return {
        name: {"argument": argument, "stat": stat, "episodes": episodes}
        | {"figures": {v: bot_score(name, {argument: v}, stat, episodes) for v in values}}
        for name, (argument, values, stat, episodes) in VARIANTS.items()
    }


def save(name, figures):
    print(figures)
    (RESULTS / f"{name}.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    save("kernels", {env: round(check(env)["steps_per_second"]) for env in CATALOG})
    save("bots", bots())
