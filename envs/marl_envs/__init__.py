"""Fast multi-agent environments. Importing this registers `marl/NAME-v0` with PettingZoo."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pettingzoo

from marl_envs import views
from marl_envs.catalog import CATALOG, make_game

if TYPE_CHECKING:
    from marl_envs.game import Game

__all__ = ["make_batch"]


def make_batch(
    env_id: str, worlds: int = 1, seed: int | None = None, **arguments: Any
) -> "Game[Any]":
    """`worlds` copies of a built-in environment that step together. Call `reset` first."""
    return make_game(env_id, arguments, worlds, seed)


for _id, _entry in CATALOG.items():
    pettingzoo.register("aec", _id, partial(views.aec_env, _id))
    if not _entry.turn_based:
        pettingzoo.register("parallel", _id, partial(views.ParallelView, _id))
