"""Finds the players and the environment that `watch` and `play` were given."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from marl._utils import bundle
from marl._utils.errors import MarlError, unknown
from marl._utils.runtime import torch_threads
from marl.adapters.arguments import restored
from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.config.request import make_request
from marl.evaluation.loaded import LoadedRun
from marl.evaluation.matches import Match, Rival
from marl.evaluation.scores import Source, seat
from marl.policies.factory import PlayerFactory, full_name, is_run
from marl.policies.saved import PLAIN, SavedPolicy
from marl.policies.sharing import widened
from marl.storage.folder import Folder
from marl.viewer.match import slot_of
from marl.viewer.saves import Table
from marl_envs.catalog import make_game

SHORTEST_GAME = 30  # seconds; a human's game is not cut short sooner by `max_cycles`


@dataclass
class Side:
    """The player that a command's target stands for."""

    source: Source
    kind: str
    env_spec: EnvSpec
    folder: Folder | None = None


def open_match(stack: ExitStack, table: Table, seed: int) -> tuple[Match, str]:
    """The match, and the name of its environment."""
    stack.enter_context(torch_threads(1))
    side, name = _find_side(table), _short(table.target)
    if isinstance(side.source, SavedPolicy):
        side.source.play_greedily(table.greedy)
    elif table.greedy is not None:
        raise MarlError(f"--greedy and --sample are for a policy, and {table.target} has none")
    rival = _find_rival(table, side)
    # The strongest level says who is winning, and advises a human who has brought no run.
    judge = f"{side.env_spec.name}:{levels[-1]}" if (levels := _levels(side)) else None
    env_spec = replace(widened(side.env_spec, [rival, judge]), contest=bool(rival))
    if table.seat is not None and env_spec.built_in:
        env_spec = _for_a_human(env_spec, table.env_args, [side.source, rival])
    batch = stack.enter_context(open_batch(env_spec, 1, render=True))
    players = PlayerFactory(batch, side.folder)
    title, source, human, against = f"{name}: {side.kind}", side.source, None, None
    if table.seat is not None:
        human = slot_of(batch, env_spec.name, table.seat or batch.agents[0])
    if rival:
        other = _short(table.against or rival)
        names = (table.against, table.target) if other == name else (other, name)
        against = Rival(rival, *map(str, names))
        title = f"{'You' if human is not None else against.own_name} against {against.name}"
        source = judge if judge and human is not None and side.kind == "shipped policy" else source
    match = Match(players, source, title, seed, against, human)
    if judge:
        match.judge = seat(players, [(judge, np.ones((1, len(batch.agents)), bool))], seed)
    if side.folder and Path(table.target).suffix != ".safetensors":
        match.newer = _follower(side.folder, table)
    return match, env_spec.name


def _find_side(table: Table) -> Side:
    """A run's policy; or an environment's shipped policy, else its bot, else random moves."""
    target, path = table.target, Path(table.target).expanduser()
    path = path.parent if path.name == "config.json" else path
    if (
        Folder(path).config.is_file()
        or path.suffix == ".safetensors"
        or (path.is_dir() and target not in bundle.scenarios())
    ):
        _await_first_policy(Folder(path))
        loaded = LoadedRun.open(path, table.which or "best", table.env, table.env_args)
        return Side(loaded.snapshot, "trained policy", loaded.env_spec, loaded.folder)
    env_id, _, level = target.partition(":")
    if level and bundle.levels(env_id):
        loaded = LoadedRun.open(_level(env_id, level), "best", table.env, table.env_args)
        return Side(loaded.snapshot, "shipped policy", loaded.env_spec)
    env_spec = make_request(target, env=table.env, env_args=table.env_args).env_spec
    if env_spec.built_in and (shipped := bundle.shipped_policy(env_spec.name)):
        loaded = LoadedRun.open(shipped, env_args=env_spec.args)
        if _fits(loaded.snapshot, loaded.env_spec):
            return Side(loaded.snapshot, "shipped policy", loaded.env_spec)
    with open_batch(env_spec, 1) as batch:
        source, kind = ("scripted", "bot") if batch.has_bot else ("random", "random moves")
    return Side(source, kind, env_spec)


def _find_rival(table: Table, side: Side) -> str | None:
    if table.against and table.level:
        raise MarlError("--level and --against both name your opponents: give one of them")
    if table.against:
        return full_name(table.against)
    if table.level:
        return _level(side.env_spec.name, table.level)
    if table.seat is not None and side.kind == "shipped policy" and _levels(side):
        return _level(side.env_spec.name, table.target.partition(":")[2] or bundle.DEFAULT_LEVEL)
    return None


def _levels(side: Side) -> tuple[str, ...]:
    return bundle.levels(side.env_spec.name) if side.env_spec.built_in else ()


def _level(env_id: str, level: str) -> str:
    if not (levels := bundle.levels(env_id)):
        raise MarlError(f"{env_id} has no levels: choose your opponents with --against")
    if level not in levels:
        raise unknown("level", level, levels)
    return f"{env_id}:{level}"


def _short(name: str) -> str:
    path = Path(name).expanduser()
    return (path.parent if path.name == "config.json" else path).resolve().name


def _for_a_human(env_spec: EnvSpec, given: dict[str, Any], players: list[Source | None]) -> EnvSpec:
    """The arguments that make a built-in game worth playing, but for those that were `given`."""
    game = make_game(env_spec.name, restored(env_spec.args))
    usual, wanted = game.arguments.model_dump(), dict[str, Any]()
    if "max_cycles" in usual:
        wanted["max_cycles"] = max(usual["max_cycles"], SHORTEST_GAME * game.fps)
    if usual.get("player_counts"):
        wanted["player_counts"] = None
    if "trading" in usual:
        trading = replace(env_spec, args={**env_spec.args, "trading": True})
        wanted["trading"] = usual["trading"] or all(_fits(p, trading) for p in players if p)
    return replace(
        env_spec, args={**env_spec.args, **{k: wanted[k] for k in wanted.keys() - given}}
    )


def _fits(player: Source, env_spec: EnvSpec) -> bool:
    """Whether a player is known to play a game whose arguments have been changed."""
    if isinstance(player, str) and not is_run(player):
        return player in PLAIN
    with open_batch(env_spec, 1) as batch:
        try:
            for group in batch.groups:
                PlayerFactory(batch).player(player, group, np.random.default_rng(0))
        except MarlError:
            return False
    return True


def _follower(folder: Folder, table: Table) -> Callable[[], SavedPolicy | None]:
    """Gives a run's latest policy, or the one asked for, whenever training has written another."""
    path = folder.weights(table.which or "last")

    def written() -> int | None:
        return path.stat().st_mtime_ns if path.exists() else None

    seen = None if folder.in_use else written()

    def newer() -> SavedPolicy | None:
        nonlocal seen
        before, seen = seen, written()
        if seen in (before, None):
            return None
        policy = LoadedRun.open(path, env=table.env).snapshot
        policy.play_greedily(table.greedy)
        return policy

    return newer


def _await_first_policy(folder: Folder) -> None:
    def waiting() -> bool:
        return not folder.weights("last").exists() and folder.in_use

    if folder.config.is_file() and waiting():
        print("Waiting for the run's first evaluation.", file=sys.stderr)
        while waiting():
            time.sleep(0.5)
