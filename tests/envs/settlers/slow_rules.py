"""The legal moves and the longest road, the slow and obvious way, from a written position.

It shares no geometry with the game: a corner is the three hexes that meet there, and an edge is
the two that it parts.
"""

from collections import Counter
from functools import cache
from itertools import combinations, combinations_with_replacement, permutations

RESOURCES = "wood", "brick", "wool", "grain", "ore"
COSTS = {
    "road": Counter(wood=1, brick=1),
    "settlement": Counter(wood=1, brick=1, wool=1, grain=1),
    "city": Counter(grain=2, ore=3),
    "card": Counter(wool=1, grain=1, ore=1),
}
STEPS = {"NE": (1, -1, 0), "E": (1, 0, -1), "SE": (0, 1, -1)}
STEPS |= {"SW": (-1, 1, 0), "W": (-1, 0, 1), "NW": (0, -1, 1)}
BETWEEN = {"N": "NW NE", "NE": "NE E", "SE": "E SE", "S": "SE SW", "SW": "SW W", "NW": "W NW"}
LAND = [(q, r, -q - r) for q in range(-2, 3) for r in range(-2, 3) if abs(q + r) <= 2]


@cache
def edge(q, r, s, side):
    dq, dr, ds = STEPS[side]
    return frozenset({(q, r, s), (q + dq, r + dr, s + ds)})


@cache
def corner(q, r, s, point):
    left, right = BETWEEN[point].split()
    return edge(q, r, s, left) | edge(q, r, s, right)


EDGES = {edge(*tile, side) for tile in LAND for side in STEPS}
CORNERS = {corner(*tile, point) for tile in LAND for point in BETWEEN}
ENDS = {e: {c for c in CORNERS if e < c} for e in EDGES}
WAYS = {c: EDGES & set(map(frozenset, combinations(c, 2))) for c in CORNERS}


@cache
def meaning(name):
    """An action's name, with its place in this file's terms."""
    verb, _, where = name.partition(" at ")
    if not where:
        return name
    cube, point = where.split()
    return verb, (edge if verb == "road" else corner)(*map(int, cube.split(",")), point)


def buildings(player):
    return {corner(*at) for at in player["settlements"] + player["cities"]}


def roads(player):
    return {edge(*at) for at in player["roads"]}


def walls(position, me):
    return {c for player in position["players"] if player is not me for c in buildings(player)}


def longest_road(position, seat):
    me = position["players"][seat]
    blocked = walls(position, me)

    def onward(start, unused):
        lengths = [0]
        for road in WAYS[start] & unused:
            (end,) = ENDS[road] - {start}
            lengths.append(1 if end in blocked else 1 + onward(end, unused - {road}))
        return max(lengths)

    mine = roads(me)
    return max((onward(c, mine) for c in {c for road in mine for c in ENDS[road]}), default=0)


def mover(position):
    players = position["players"]
    order = [(position["turn"] + step) % len(players) for step in range(len(players))]
    return next((seat for seat in order if players[seat]["discards"]), position["turn"])


def legal_moves(position):
    players, phase, seat = position["players"], position["phase"], mover(position)
    me = players[seat]
    hand, mine, blocked = Counter(me["hand"]), buildings(me), walls(position, me)
    bank = {r: 19 - sum(player["hand"].get(r, 0) for player in players) for r in RESOURCES}
    empty = EDGES.difference(*map(roads, players))
    spaced = CORNERS - {near for c in mine | blocked for way in WAYS[c] for near in ENDS[way]}
    touched = {c for road in roads(me) for c in ENDS[road]}
    reached = mine | (touched - blocked)
    paving = {("road", e) for e in empty if ENDS[e] & reached and len(me["roads"]) < 15}

    if phase == "setup_settlement":
        return {("settlement", c) for c in spaced}
    if phase == "setup_road":
        return {("road", e) for c in mine - touched for e in WAYS[c] & empty}
    if phase == "free_road":
        return paving
    if phase == "discard":
        return {f"discard {resource}" for resource in hand}
    if phase == "robber":
        return {"robber to {},{},{}".format(*t) for t in LAND if list(t) != position["robber"]}
    if phase == "steal":
        return {
            f"steal from seat +{(other - seat) % len(players)}"
            for other, player in enumerate(players)
            if other != seat and player["hand"]
            if any(tuple(position["robber"]) in c for c in buildings(player))
        }

    moves = {"roll" if phase == "roll" else "end turn"}
    playable = (
        {} if position["card_played"] else Counter(me["cards"]) - Counter(position["new_cards"])
    )
    if "knight" in playable:
        moves.add("play knight")
    if "road_building" in playable and paving:
        moves.add("play road building")
    if "monopoly" in playable:
        moves |= {f"play monopoly on {resource}" for resource in RESOURCES}
    if "year_of_plenty" in playable:
        for a, b in combinations_with_replacement(RESOURCES, 2):
            if Counter([a, b]) <= Counter(bank):
                moves.add(f"play year of plenty for {a} and {b}")
    if phase == "roll":
        return moves

    if COSTS["road"] <= hand:
        moves |= paving
    if COSTS["settlement"] <= hand and len(me["settlements"]) < 5:
        moves |= {("settlement", c) for c in spaced & touched}
    if COSTS["city"] <= hand and len(me["cities"]) < 4:
        moves |= {("city", corner(*at)) for at in me["settlements"]}
    if COSTS["card"] <= hand and position["deck"]:
        moves.add("buy card")
    ports = {port["trades"] for port in position["ports"] if ENDS[edge(*port["at"])] & mine}
    for given, taken in permutations(RESOURCES, 2):
        if bank[taken] and hand[given] >= (2 if given in ports else 3 if "any" in ports else 4):
            moves.add(f"trade {given} for {taken}")
    return moves
