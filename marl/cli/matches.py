"""Finds the players and the environment that `watch` and `play` were given."""

import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from marl._utils import bundle
from marl._utils.errors import MarlError, unknown
from marl.adapters.arguments import restored
from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.config.request import make_request
from marl.evaluation.loaded import LoadedRun
from marl.policies.factory import PlayerFactory, Source, full_name, is_run
from marl.policies.lineup import Lineup
from marl.policies.saved import PLAIN, SavedPolicy
from marl.policies.sharing import widened
from marl.storage.folder import Folder
from marl.viewer.frames import board_of
from marl.viewer.match import Cast
from marl_envs.batch import Batch
from marl_envs.catalog import make_game

SHORTEST_GAME = 30  # seconds; a human's game is not cut short sooner by `max_cycles`
SHIPPED = "shipped policy"


class MatchRequest(BaseModel, extra="forbid", frozen=True):
    """What `watch` or `play` was asked for."""

    target: str
    which: str | None = None
    greedy: bool | None = None
    against: str | None = None
    level: str | None = None
    env: str | None = None
    env_args: dict[str, Any] = {}
    seat: str | None = None  # the human's; "" is the first

    def code(self) -> list[str]:
        """The names that may lead to code: all but those of what comes with the package."""
        ours = {None, *PLAIN, *bundle.scenarios()}
        names = {self.target, self.against, self.env} - ours
        return [name for name in names if name and not bundle.shipped_policy(name)]

    @property
    def opponents(self) -> str:
        return self.level or _short(self.against or self.target)

    def anywhere(self, **changes: Any) -> Self:
        """With its files named in full, so that it can be opened from any folder."""
        path, named = Path(self.target).expanduser(), self.target in bundle.scenarios()
        target = str(path.absolute()) if path.exists() and not named else self.target
        against = self.against and full_name(self.against)
        return self.model_copy(update={"target": target, "against": against, **changes})


def open_cast(stack: ExitStack, request: MatchRequest, seed: int) -> Cast:
    player, kind, env_spec, folder = _find_player(request)
    if isinstance(player, SavedPolicy):
        player.play_greedily(request.greedy)
    elif request.greedy is not None:
        raise MarlError(f"--greedy and --sample are for a policy, and {request.target} has none")
    env, playing = env_spec.name, request.seat is not None
    levels, level = bundle.levels(env), request.level
    if request.against and level:
        raise MarlError("--level and --against both name your opponents: give one of them")
    if levels and playing and kind == SHIPPED and not (request.against or level):
        named = request.target.removeprefix(f"{env}:")
        level = named if named in levels else levels[len(levels) // 2]
    opponent = _level(env, level) if level else request.against and full_name(request.against)
    # The strongest level says who is winning, and advises a human who has brought no run.
    judge = _level(env, levels[-1]) if levels else None
    env_spec = replace(widened(env_spec, [opponent, judge]), contest=bool(opponent))
    if playing and env_spec.built_in:
        env_spec = _for_a_human(env_spec, request.env_args, [player, opponent])

    batch = stack.enter_context(open_batch(env_spec, 1, render=True))
    names = _short(request.target), _short(opponent or "")
    names = (request.target, request.against or "") if names[0] == names[1] else names
    versus = f"{'You' if playing else names[0]} against {names[1]}"
    title = versus if opponent else f"{names[0]}: {kind}"
    cast = Cast(PlayerFactory(batch, folder), player, title, opponent, env=env, names=names)
    if playing:
        cast.human = _slot_of(batch, env, request.seat or batch.agents[0])
        cast.player = judge if judge and kind == SHIPPED else player
    if judge:
        cast.judge = Lineup.of(batch, judge).controller(cast.factory, seed)
    if folder and folder.in_use and Path(request.target).suffix != ".safetensors":
        cast.latest = lambda: _latest(folder.weights(request.which or "last"), request)
    return cast


def _find_player(request: MatchRequest) -> tuple[Source, str, EnvSpec, Folder | None]:
    """A run's policy; or an environment's shipped policy, else its bot, else random moves."""
    target, path = request.target, _run_path(request.target)
    if path.suffix == ".safetensors" or (path.is_dir() and target not in bundle.scenarios()):
        _wait_for_a_policy(Folder(path))
        loaded = LoadedRun.open(path, request.which or "best", request.env, request.env_args)
        loaded.changes()
        return loaded.snapshot, "trained policy", loaded.env_spec, loaded.folder
    env, _, level = target.partition(":")
    if level and bundle.levels(env):
        loaded = LoadedRun.open(_level(env, level), "best", request.env, request.env_args)
        return loaded.snapshot, SHIPPED, loaded.env_spec, None
    env_spec = make_request(target, env=request.env, env_args=request.env_args).env_spec
    if shipped := bundle.shipped_policy(env_spec.name):
        loaded = LoadedRun.open(shipped, env_args=env_spec.args)
        if _fits(loaded.snapshot, loaded.env_spec):
            return loaded.snapshot, SHIPPED, loaded.env_spec, None
    with open_batch(env_spec, 1) as batch:
        source, kind = ("scripted", "bot") if batch.has_bot else ("random", "random moves")
    return source, kind, env_spec, None


def _wait_for_a_policy(folder: Folder) -> None:
    def pending() -> bool:
        return folder.config.exists() and not folder.weights("last").exists() and folder.in_use

    if pending():
        print("Waiting for the run's first evaluation.", file=sys.stderr)
    while pending():
        time.sleep(0.2)


def _latest(path: Path, request: MatchRequest) -> SavedPolicy:
    policy = LoadedRun.open(path, env=request.env).snapshot
    policy.play_greedily(request.greedy)
    return policy


def _level(env: str, level: str) -> str:
    if not (levels := bundle.levels(env)):
        raise MarlError(f"{env} has no levels: choose your opponents with --against")
    if level not in levels:
        raise unknown("level", level, levels)
    return f"{env}:{level}"


def _run_path(name: str) -> Path:
    path = Path(name).expanduser()
    return path.parent if path.name == "config.json" else path


def _short(name: str) -> str:
    return _run_path(name).resolve().name


def _slot_of(batch: Batch, env: str, name: str) -> int:
    """The slot of the agent that has this name, in the environment or in its image."""
    if name in batch.agents:
        return batch.agents.index(name)
    scene, board = batch.scene(), board_of(env)
    shown = [scene.name(slot) for slot in range(len(batch.agents))] if scene else []
    shown = list(board.names) if board else shown
    for slot, known in enumerate(shown):
        if known and known.casefold() == name.casefold():
            return slot
    raise unknown("agent", name, [*filter(None, shown), *batch.agents])


def _for_a_human(env_spec: EnvSpec, given: dict[str, Any], players: list[Source | None]) -> EnvSpec:
    """With the arguments that make a built-in game worth playing, where its players allow them."""
    game = make_game(env_spec.name, restored(env_spec.args))
    wanted = dict(getattr(game, "human_arguments", {}))
    if steps := getattr(game.arguments, "max_cycles", None):
        wanted["max_cycles"] = max(steps, SHORTEST_GAME * game.fps)
    for name in sorted(wanted.keys() - given):
        changed = replace(env_spec, args={**env_spec.args, name: wanted[name]})
        same_spaces = make_game(changed.name, restored(changed.args)).groups == game.groups
        if same_spaces or all(_fits(player, changed) for player in players if player):
            env_spec = changed
    return env_spec


def _fits(player: Source, env_spec: EnvSpec) -> bool:
    """Whether a player is known to play a game whose arguments have been changed."""
    if isinstance(player, str) and not is_run(player):
        return player in PLAIN
    with open_batch(env_spec, 1) as batch:
        try:
            Lineup.of(batch, player).controller(PlayerFactory(batch), 0)
        except MarlError:
            return False
    return True
