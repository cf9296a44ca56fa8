"""Hand-built positions on the fixed board, whose tiles go by these names:

            wood6   grain3   ore8
        wool2   brick4   wood5   wool10
    grain5   ore9    desert   grain6   brick9
        wood10  wool11   brick3  wood12
            ore4    grain8   wool11b

A place is a tile and a compass point, such as "desert N".
"""

import numpy as np

from marl_envs import make_batch
from marl_envs.settlers import board
from marl_envs.settlers.actions import NAMES

ID = "marl/settlers-v0"
TILE_NAMES = (
    *("wood6", "grain3", "ore8", "wool2", "brick4", "wood5", "wool10", "grain5", "ore9", "desert"),
    *("grain6", "brick9", "wood10", "wool11", "brick3", "wood12", "ore4", "grain8", "wool11b"),
)
# Each of three players has a settlement on the coast, and one inland that a test may replace.
COAST = [("ore8 NE", "ore8 E"), ("wool11b SE", "wool11b E"), ("grain5 SW", "grain5 W")]
INLAND = [("desert N", "desert NE"), ("wool11 S", "ore4 E"), ("brick9 SW", "wood12 NE")]


def place(words):
    tile, *point = words.split()
    return [*board.CUBES[TILE_NAMES.index(tile)], *point]


def sides(tile, points="NE E SE SW W NW"):
    return [f"{tile} {point}" for point in points.split()]


def position(*players, robber="desert", **turn):
    """Three players in the main phase of the first, but for what is given."""
    game = make_batch(ID, fixed_board=True)
    game.reset()
    opening, seats = game.dump_position(), []
    for seat, given in enumerate([*players, {}, {}, {}][:3]):
        settlements = given.get("settlements", [] if "cities" in given else [INLAND[seat][0]])
        pieces = {
            "settlements": [COAST[seat][0], *settlements],
            "cities": given.get("cities", []),
            "roads": [COAST[seat][1], *given.get("roads", [INLAND[seat][1]])],
        }
        seats.append(given | {kind: list(map(place, at)) for kind, at in pieces.items()})
    dice = None if turn.get("phase") == "roll" else [1, 1]
    island = {"tiles": opening["tiles"], "ports": opening["ports"], "robber": place(robber)}
    return island | {"players": seats, "phase": "main", "dice": dice} | turn


def action(name):
    """The number of an action, whose place may be named after any tile that has it."""
    verb, _, where = name.replace(" to ", " at ").partition(" at ")
    if not where:
        return NAMES.index(name)
    tile, *point = where.split()
    tile = TILE_NAMES.index(tile)
    if verb == "robber":
        return NAMES.index("robber to {},{},{}".format(*board.CUBES[tile]))
    if verb == "road":
        at = board.EDGE_PLACES[board.TILE_EDGES[tile, board.SIDE_NAMES.index(*point)]]
    else:
        at = board.CORNER_PLACES[board.TILE_CORNERS[tile, board.CORNER_NAMES.index(*point)]]
    return NAMES.index("{} at {},{},{} {}".format(verb, *at))


def actions(verb, *places):
    return {action(f"{verb} at {where}") for where in places}


class Table:
    """One game, played by the names of its actions."""

    def __init__(self, start=None, **arguments):
        if start:
            arguments |= {"position": start, "players": len(start["players"])}
        self.game = make_batch(ID, seed=0, **arguments)
        self.now = self.game.reset()

    def __getitem__(self, key):
        """A field of the written position, or a player's part of it."""
        written = self.game.dump_position()
        return written["players"][key] if isinstance(key, int) else written[key]

    @property
    def mover(self):
        (seat,) = np.flatnonzero(self.now.acting[0])
        return int(seat)

    def legal(self, verb=""):
        mask = self.now.masks["player"][0, self.mover]
        return {index for index in np.flatnonzero(mask).tolist() if NAMES[index].startswith(verb)}

    def names(self, verb=""):
        return {NAMES[index] for index in self.legal(verb)}

    def play(self, *moves):
        for move in moves:
            number = action(move) if isinstance(move, str) else move
            self.game.step({"player": np.full(self.now.acting.shape, number)})
        return self

    def roll(self, total):
        """Rolls, with the first stream of random numbers that gives `total`."""
        before = self.game.snapshot()
        for stream in range(1000):
            self.game.restore(before)
            self.game.arrays["streams"][0] = stream
            if self.play("roll").game.positions[0]["dice"].sum() == total:
                return self
        raise AssertionError(f"no stream rolls {total}")
