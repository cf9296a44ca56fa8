"""A position as JSON, for people to write and keep. `checks` says whether one is possible."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from marl_envs.batch import Array
from marl_envs.settlers import board
from marl_envs.settlers.awards import award_largest_army, award_longest_road, measure_road
from marl_envs.settlers.board import BANK, CARD_NAMES, CITY, CUBES, NOBODY, RESOURCE_NAMES
from marl_envs.settlers.checks import check, require
from marl_envs.settlers.position import (
    DISCARDING,
    MAIN,
    PHASE_NAMES,
    POSITION,
    Position,
    clear,
    put_building,
    put_road,
    survey,
)
from marl_envs.settlers.trading import BARGAINING, TALKS, Bargaining, Talks, can_pay
from marl_envs.validation import first_problem

TERRAIN_NAMES, PORT_NAMES = (*RESOURCE_NAMES, "desert"), (*RESOURCE_NAMES, "any")

Cube = tuple[int, int, int]
Place = tuple[int, int, int, str]
Count = Annotated[int, Field(ge=0, le=95)]
Die = Annotated[int, Field(ge=1, le=6)]
Seat = Annotated[int, Field(ge=0, lt=board.SEATS)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Tile(_Strict):
    at: Cube
    terrain: str
    number: int | None = Field(None, ge=2, le=12)


class _Port(_Strict):
    at: Place
    trades: str


class _Player(_Strict):
    settlements: list[Place] = []
    cities: list[Place] = []
    roads: list[Place] = []
    hand: dict[str, Count] = {}
    cards: dict[str, Count] = {}
    played: dict[str, Count] = {}
    discards: Count = 0
    rolls: int = Field(0, ge=0, le=10**9)


class _Terms(_Strict):
    give: dict[str, Count]
    ask: dict[str, Count]


class _Offer(_Terms):
    answers: list[bool | _Terms] = []


class _Written(_Strict):
    format: Literal[1] = 1
    tiles: list[_Tile]
    ports: list[_Port]
    robber: Cube
    players: list[_Player] = Field(min_length=2, max_length=board.SEATS)
    deck: list[str] | None = None
    longest_road: Seat | None = None
    largest_army: Seat | None = None
    turn: Seat = 0
    phase: str
    dice: tuple[Die, Die] | None = None
    new_cards: dict[str, Count] = {}
    card_played: bool = False
    free_roads: int = Field(0, ge=0, le=2)
    turns: int = Field(0, ge=0, le=10**9)
    offers_made: int = Field(0, ge=0, le=board.MAX_OFFERS)
    offer: _Offer | None = None


def write(p: Position) -> dict[str, Any]:
    """Everything but the dice to come, in types that `json.dumps` takes."""
    tiles = zip(CUBES, p["terrain"], p["number"].tolist(), strict=True)
    ports = zip(board.PORT_EDGES, p["port"], strict=True)
    holders = {award: int(p[award]) for award in ("longest_road", "largest_army")}
    return {
        "format": 1,
        "tiles": [
            {"at": list(cube), "terrain": TERRAIN_NAMES[terrain], "number": number or None}
            for cube, terrain, number in tiles
        ],
        "ports": [{"at": list(board.EDGE_PLACES[e]), "trades": PORT_NAMES[k]} for e, k in ports],
        "robber": list(CUBES[p["robber"]]),
        "players": [_write_player(p, seat) for seat in range(p["players"])],
        "deck": [CARD_NAMES[card] for card in p["deck"][: p["deck_size"]][::-1]],
        **{award: None if seat == NOBODY else seat for award, seat in holders.items()},
        "turn": int(p["turn"]),
        "phase": PHASE_NAMES[p["phase"]],
        "dice": p["dice"].tolist() if p["dice"][0] else None,
        "new_cards": _named(p["new_cards"], CARD_NAMES),
        "card_played": bool(p["card_played"]),
        "free_roads": int(p["free_roads"]),
        "turns": int(p["turns"]),
    }


def write_talks(p: Position, talks: Talks, bargaining: Bargaining) -> dict[str, Any]:
    """The keys that this turn's trade between players adds, if there has been any."""
    written: dict[str, Any] = {"offers_made": int(talks["made"])} if talks["made"] else {}
    if talks["open"]:
        opponents = np.roll(np.arange(p["players"]), -p["turn"])[1:]
        answered = (p["mover"] - p["turn"] - 1) % p["players"]
        counters = bargaining["counters"]
        answers = [
            write_terms(counters[seat]) if counters[seat].any() else bool(talks["accepted"][seat])
            for seat in opponents[:answered]
        ]
        written["offer"] = write_terms(talks["terms"]) | {"answers": answers}
    return written


def write_terms(terms: Array) -> dict[str, Any]:
    give, ask = (_named(np.maximum(side * terms, 0), RESOURCE_NAMES) for side in (-1, 1))
    return {"give": give, "ask": ask}


def read_terms(give: Mapping[str, int], ask: Mapping[str, int]) -> Array:
    """The terms of an offer, or a ValueError that says why it cannot be made."""
    for name, count in (*give.items(), *ask.items()):
        if name not in RESOURCE_NAMES:
            raise ValueError(f"{name!r} is not one of {', '.join(RESOURCE_NAMES)}")
        if count not in range(BANK + 1):
            raise ValueError(f"an offer has 0 to {BANK} {name}, not {count!r}")
    given, asked = (np.array(_counts(side, RESOURCE_NAMES), np.int8) for side in (give, ask))
    if not (given.any() and asked.any()) or np.minimum(given, asked).any():
        raise ValueError("an offer gives some cards, and asks for some of other kinds")
    return asked - given


def _write_player(p: Position, seat: int) -> dict[str, Any]:
    def corners(building: int) -> list[list[Any]]:
        found = np.flatnonzero((p["owner"] == seat) & (p["building"] == building))
        return [list(board.CORNER_PLACES[corner]) for corner in found.tolist()]

    roads = np.flatnonzero(p["road"] == seat).tolist()
    return {
        "settlements": corners(board.SETTLEMENT),
        "cities": corners(CITY),
        "roads": [list(board.EDGE_PLACES[edge]) for edge in roads],
        "hand": _named(p["hand"][seat], RESOURCE_NAMES),
        "cards": _named(p["cards"][seat], CARD_NAMES),
        "played": _named(p["played"][seat], CARD_NAMES),
        "discards": int(p["discards"][seat]),
        "rolls": int(p["rolls"][seat]),
    }


def _named(counts: Array, names: Sequence[str]) -> dict[str, int]:
    return {name: int(counts[i]) for i, name in enumerate(names) if counts[i]}


def read(
    position: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Position, Talks, Bargaining]:
    """The records of a written position, or a ValueError that says why it is impossible.

    `rng` shuffles the deck, if that is left out.
    """
    try:
        written = _Written.model_validate(position)
    except ValidationError as error:
        path, _, reason = first_problem(error)
        raise ValueError(f"{'.'.join(('position', *path))}: {reason}") from None
    p = np.zeros(1, POSITION)[0]
    clear(p)
    p["players"] = len(written.players)
    _read_island(written, p)
    _read_pieces(written, p)
    _read_cards(written, p, rng)
    _read_awards(written, p)
    _read_turn(written, p)
    check(p)
    return p, *_read_talks(written, p)


def _read_island(written: _Written, p: Position) -> None:
    tiles = [_tile(tile.at) for tile in written.tiles]
    require(sorted(tiles) == list(range(board.TILES)), "each of the 19 tiles must be listed once")
    p["terrain"][tiles] = [_index(tile.terrain, TERRAIN_NAMES) for tile in written.tiles]
    p["number"][tiles] = [tile.number or 0 for tile in written.tiles]
    ports = {_edge(port.at): _index(port.trades, PORT_NAMES) for port in written.ports}
    require(len(written.ports) == board.PORTS, "there must be nine ports")
    for port, edge in enumerate(board.PORT_EDGES.tolist()):
        require(edge in ports, f"there must be a port at {list(board.EDGE_PLACES[edge])}")
        p["port"][port] = ports[edge]
    p["robber"] = _tile(written.robber)
    survey(p)


def _read_pieces(written: _Written, p: Position) -> None:
    for seat, player in enumerate(written.players):
        for building, places in enumerate((player.settlements, player.cities), board.SETTLEMENT):
            for place in places:
                corner = _corner(place)
                require(p["owner"][corner] == NOBODY, f"two buildings stand at {list(place)}")
                for _ in range(building):
                    put_building(p, seat, corner)
        for place in player.roads:
            require(p["road"][_edge(place)] == NOBODY, f"two roads lie at {list(place)}")
            put_road(p, seat, _edge(place))
        for name, limit in (
            ("settlements", board.MAX_SETTLEMENTS),
            ("cities", board.MAX_CITIES),
            ("roads", board.MAX_ROADS),
        ):
            require(p[name][seat] <= limit, f"player_{seat} has more than {limit} {name}")


def _read_cards(written: _Written, p: Position, rng: np.random.Generator) -> None:
    hands = np.array([_counts(player.hand, RESOURCE_NAMES) for player in written.players])
    cards = np.array([_counts(player.cards, CARD_NAMES) for player in written.players])
    played = np.array([_counts(player.played, CARD_NAMES) for player in written.players])
    for name, held in zip(RESOURCE_NAMES, hands.sum(0), strict=True):
        require(held <= BANK, f"the players hold {held} {name}, but the game has {BANK}")
    drawn = cards.sum(0) + played.sum(0)
    if written.deck is None:
        left = np.maximum(board.CARD_COUNTS - drawn, 0)
        deck = rng.permutation(np.repeat(np.arange(len(left)), left)).tolist()
    else:
        deck = [_index(name, CARD_NAMES) for name in reversed(written.deck)]
    in_deck = Counter(deck)
    for card, name in enumerate(CARD_NAMES):
        found, made = drawn[card] + in_deck[card], board.CARD_COUNTS[card]
        require(found == made, f"there are {found} {name} cards, but the game has {made}")
    seats = len(hands)
    p["hand"][:seats, :-1], p["cards"][:seats, :-1], p["played"][:seats] = hands, cards, played
    p["bank"], p["new_cards"] = BANK - hands.sum(0), _counts(written.new_cards, CARD_NAMES)
    p["deck"][: len(deck)], p["deck_size"] = deck, len(deck)


def _read_awards(written: _Written, p: Position) -> None:
    """Holds the contests again. A holder that was written down must come through them."""
    claims = {"longest_road": written.longest_road, "largest_army": written.largest_army}
    for award, seat in claims.items():
        require(seat is None or seat < p["players"], f"{award} names an empty seat")
        p[award] = NOBODY if seat is None else seat
    holder = p["largest_army"]
    if holder != NOBODY and p["played"][holder, board.KNIGHT] < board.MIN_LARGEST_ARMY:
        p["largest_army"] = NOBODY
    for seat in range(p["players"]):
        p["road_length"][seat] = measure_road(p, seat)
        award_largest_army(p, seat)
    award_longest_road(p)
    for award, seat in claims.items():
        due = None if p[award] == NOBODY else p[award]
        if award in written.model_fields_set:
            name = "nobody" if due is None else f"player_{due}"
            require(seat == due, f"{award} belongs to {name}")


def _read_turn(written: _Written, p: Position) -> None:
    seats = len(written.players)
    require(written.turn < seats, "turn names an empty seat")
    p["turn"] = p["mover"] = written.turn
    p["phase"], p["dice"] = _index(written.phase, PHASE_NAMES), written.dice or 0
    p["card_played"], p["free_roads"] = written.card_played, written.free_roads
    p["turns"], p["rolls"][:seats] = written.turns, [player.rolls for player in written.players]
    p["discards"][:seats] = [player.discards for player in written.players]
    if p["phase"] == DISCARDING:
        order = np.roll(np.arange(seats), -written.turn)
        p["mover"] = order[(p["discards"][order] > 0).argmax()]


def _read_talks(written: _Written, p: Position) -> tuple[Talks, Bargaining]:
    talks, bargaining, offer = np.zeros(1, TALKS)[0], np.zeros(1, BARGAINING)[0], written.offer
    talks["made"] = max(written.offers_made, offer is not None)
    require(p["dice"][0] or not talks["made"], "no offer can be made before the roll")
    if offer:
        require(p["phase"] == MAIN, "an offer is open only in the phase main")
        talks["open"], talks["terms"] = True, read_terms(offer.give, offer.ask)
        require(can_pay(p, written.turn, talks["terms"], 1), "the offerer lacks the cards")
        require(len(offer.answers) < p["players"], "the offer has more answers than opponents")
        for offset, answer in enumerate(offer.answers, 1):
            seat = (written.turn + offset) % p["players"]
            if isinstance(answer, _Terms):
                bargaining["counters"][seat] = terms = read_terms(answer.give, answer.ask)
                require(can_pay(p, seat, terms, 1), f"player_{seat} lacks the cards to counter")
            elif answer:
                able = talks["accepted"][seat] = can_pay(p, seat, talks["terms"], -1)
                require(able, f"player_{seat} lacks the cards to accept")
        p["mover"] = (written.turn + 1 + len(offer.answers)) % p["players"]
        require(p["mover"] != p["turn"] or any(offer.answers), "everyone has refused the offer")
    return talks, bargaining


def _index(name: str, names: Sequence[str]) -> int:
    require(name in names, f"{name!r} is not one of {', '.join(names)}")
    return names.index(name)


def _counts(named: Mapping[str, int], names: Sequence[str]) -> list[int]:
    counts = {_index(name, names): count for name, count in named.items()}
    return [counts.get(index, 0) for index in range(len(names))]


def _tile(cube: Cube) -> int:
    require(cube in CUBES, f"there is no tile at {list(cube)}")
    return CUBES.index(cube)


def _corner(place: Place) -> int:
    return int(board.TILE_CORNERS[_tile(place[:3]), _index(place[3], board.CORNER_NAMES)])


def _edge(place: Place) -> int:
    return int(board.TILE_EDGES[_tile(place[:3]), _index(place[3], board.SIDE_NAMES)])
