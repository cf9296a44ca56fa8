"""The built-in environments by id. Rules and Numba load when a game is made, and pygame when it
is drawn."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Integral
from pkgutil import resolve_name
from typing import Any, NamedTuple

from marl_envs.batch import MAX_WORLDS
from marl_envs.game import SCENES, Game
from marl_envs.machine import check_memory


class Entry(NamedTuple):
    game: str  # module:class, below this package
    scene: str  # likewise; it imports the game, so the game must not import it
    summary: str
    turn_based: bool = False


CATALOG = {
    "marl/spread-v0": Entry(
        "particles.spread:Spread",
        "particles.draw.tasks:SpreadScene",
        "Cover the landmarks without colliding",
    ),
    "marl/speaker_listener-v0": Entry(
        "particles.speaker_listener:SpeakerListener",
        "particles.draw.tasks:SpeakerListenerScene",
        "One knows the goal, the other can move",
    ),
    "marl/tag-v0": Entry(
        "particles.tag:Tag", "particles.draw.tasks:TagScene", "Slow predators chase fast prey"
    ),
    "marl/adversary-v0": Entry(
        "particles.adversary:Adversary",
        "particles.draw.tasks:AdversaryScene",
        "Reach the goal without giving it away",
    ),
    "marl/push-v0": Entry(
        "particles.push:Push",
        "particles.draw.tasks:PushScene",
        "Reach the goal while an opponent shoves",
    ),
    "marl/crypto-v0": Entry(
        "particles.crypto:Crypto",
        "particles.draw.crypto:CryptoScene",
        "Pass a message past an eavesdropper",
    ),
    "marl/foraging-v0": Entry(
        "foraging.env:Foraging",
        "foraging.draw:ForagingScene",
        "Join forces to collect food on a grid",
    ),
    "marl/warehouse-v0": Entry(
        "warehouse.env:Warehouse", "warehouse.draw:WarehouseScene", "Robots fetch requested shelves"
    ),
    "marl/kitchen-v0": Entry(
        "kitchen.env:Kitchen", "kitchen.draw:KitchenScene", "Two cooks serve onion soup"
    ),
    "marl/battle-v0": Entry(
        "battle.env:Battle", "battle.draw:BattleScene", "Two small armies fight, as in StarCraft"
    ),
    "marl/tennis-v0": Entry(
        "tennis.env:Tennis", "tennis.draw:TennisScene", "Two rackets keep a rally going"
    ),
    "marl/racing-v0": Entry(
        "racing.env:Racing", "racing.draw:RacingScene", "Cars with range finders race a lap"
    ),
    "marl/flappy-v0": Entry(
        "flappy.env:Flappy", "flappy.draw:FlappyScene", "Birds flap through pipes"
    ),
    "marl/settlers-v0": Entry(
        "settlers.env:Settlers",
        "settlers.draw:SettlersScene",
        "A board game of dice, roads and trade",
        turn_based=True,
    ),
}
SCENES.update({f"marl_envs.{entry.game}": f"marl_envs.{entry.scene}" for entry in CATALOG.values()})


def make_game(
    env_id: str, arguments: Mapping[str, Any], worlds: int = 1, seed: int | None = None
) -> Game[Any]:
    if env_id not in CATALOG:
        nearest = get_close_matches(env_id, CATALOG, cutoff=0.7) or list(CATALOG)
        raise ValueError(f"unknown environment {env_id!r}; try {', '.join(nearest)}")
    game: type[Game[Any]] = resolve_name(f"marl_envs.{CATALOG[env_id].game}")
    parsed = game.accepts.parse(arguments)
    if isinstance(worlds, Integral) and 256 < worlds <= MAX_WORLDS:  # the game refuses the rest
        check_memory(f"worlds={worlds:,}", int(worlds) * game(parsed, 16).nbytes / 16)
    return game(parsed, worlds, seed)
