"""Measures Settlers' levels, their trading, and the faults that a player would notice.

python benchmarks/settlers.py [levels] [manners] [trading] [habits] [speed]
    [--run RUN] [--games N]

Without those two options, `levels` and `manners` save their figures for the manual.
"""

import argparse
import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import marl
from marl.policies.base import PolicyNet
from marl.policies.saved import SavedPolicy, weights_of
from marl_envs import make_batch
from marl_envs.batch import Array
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.env import Settlers
from marl_envs.settlers.features.measures import blocked
from marl_envs.settlers.position import ROLLING

ID = "marl/settlers-v0"
HARD, SCORES = f"{ID}:hard", Path(__file__).parents[1] / "results" / "scores"
WORLDS = 100
GAMES = {"levels": 4000, "manners": 1000, "trading": 4000, "habits": 4000, "speed": 0}
ONE_SEAT = np.eye(4, dtype=bool)[np.arange(WORLDS) % 4]  # each seat in a quarter of the worlds
EARLIER_HARD = "23ccfae:results/policies/settlers-v0-hard.safetensors"  # in git: release 0.2
COUNTER_OFFERS = {"trading": True, "counter_offers": True}
Habit = Callable[[Settlers, Array, Array], Array]  # from scores and movers to actions, by world


class Trial(Settlers):
    """A game in which the `reticent` seats make no counter-offer, as no earlier level did."""

    def __init__(self, reticent: Array, seed: int, **arguments: object) -> None:
        parsed = self.accepts.parse({"extra_features": True, **arguments})
        super().__init__(parsed, len(reticent), seed)
        self.reticent = reticent

    def afterstates(self) -> dict[str, Array]:
        self.now.masks["player"][self.reticent, act.COUNTER :] = False
        return super().afterstates()


def network(run: str | Path) -> PolicyNet:
    return SavedPolicy.load(weights_of(run)).nets["player"]


@cache
def earlier_hard() -> PolicyNet:
    shown = subprocess.check_output(["git", "show", EARLIER_HARD], cwd=Path(__file__).parent)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "hard.safetensors")).write_bytes(shown)
        return network(path)


@torch.no_grad()
def rate_moves(game: Settlers, nets: Sequence[PolicyNet], seating: Array) -> Array:
    """Scores `[world, action]` for the movers. `seating[world, seat]` is an index into `nets`."""
    step, worlds = game.now, np.arange(game.worlds)
    movers = step.acting.argmax(1)
    where, actions = step.masks["player"][worlds, movers].nonzero()
    scores = np.full((game.worlds, len(game.action_names)), -np.inf, np.float32)
    for index, net in enumerate(nets):
        rows = np.flatnonzero(seating[worlds, movers][where] == index)
        features = torch.from_numpy(step.afterstates["player"][rows])
        scores[where[rows], actions[rows]] = net(features).numpy()
    return scores


def play(
    nets: Sequence[PolicyNet], seating: Array, games: int, habit: Habit, **arguments: object
) -> Array:
    """Who won, `[world, seat]` as fractions of each world's games, when `habit` picks the moves.

    Only `nets[0]` makes counter-offers. A world that has played its share gets the mover -1.
    """
    game = Trial(seating > 0, seed=1, **arguments)
    step, owed, wins = game.reset(), np.full(WORLDS, games // WORLDS), np.zeros(seating.shape)
    while owed.any():
        scores, counted = rate_moves(game, nets, seating), (owed > 0) & ~step.done
        actions = habit(game, scores, np.where(counted, step.acting.argmax(1), -1))
        step = game.step({"player": np.tile(actions[:, None], wins.shape[1])})
        ended = step.done & (owed > 0)
        wins[ended] += step.stats["won"][ended]
        owed -= ended
    return wins / (games // WORLDS)


def self_play(run: str, games: int, habit: Habit, **arguments: object) -> Array:
    return play([network(run)], np.zeros((WORLDS, 4), int), games, habit, **arguments)


class Minutes:
    """A habit that plays the best moves, and counts the talks of the seats that it `watches`."""

    def __init__(self, watches: Array) -> None:
        self.watches, self.counts = watches, Counter[str]()
        # By world: a seat, the seat that it asked or None for all, and the terms' number.
        self.refused = [set[tuple[int, int | None, int]]() for _ in range(WORLDS)]

    def __call__(self, game: Settlers, scores: Array, movers: Array) -> Array:
        actions, p, worlds = scores.argmax(1), game.positions, np.arange(WORLDS)
        kinds, turns, counters = act.KIND[actions], p["turn"], game.bargains["counters"]
        counted, watched = movers >= 0, (movers >= 0) & self.watches[worlds, movers]
        awards = np.int8(p["longest_road"] == turns) + np.int8(p["largest_army"] == turns)
        shown = p["settlements"][worlds, turns] + 2 * (p["cities"][worlds, turns] + awards)
        leading = shown >= board.WINNING_POINTS - 1
        talking, countered = game.talks["open"], counters.any(2)
        answers = np.where(movers == turns, countered.sum(1), 1)
        self.counts.update(
            {
                "answers": answers[watched & talking].sum(),
                "offers": np.sum(watched & (kinds == act.OFFER)),
                "counter-offers": np.sum(watched & (kinds == act.COUNTER)),
                "leader's offers": np.sum(counted & leading & (kinds == act.OFFER)),
                "leader's offers accepted": np.sum(watched & leading & (kinds == act.ACCEPT)),
            }
        )
        for world in np.flatnonzero(game.now.first):
            self.refused[world].clear()
        for world in np.flatnonzero(watched & act.PROPOSES[actions]):
            seat, number = movers[world], actions[world] - kinds[world]
            asked = turns[world] if talking[world] else None
            repeats = self.refused[world] & {(seat, asked, number), (seat, None, number)}
            self.counts["repeats"] += bool(repeats)
            self.refused[world].add((seat, asked, number))
        for world in np.flatnonzero(counted & (kinds == act.DEAL)):
            turn = turns[world]
            partner = (turn + 1 + actions[world] - act.DEAL) % p["players"][world]
            kind, author, terms = "deals on offers", turn, game.talks[world]["terms"]
            if countered[world, partner]:
                kind, author, terms = "deals on counter-offers", partner, counters[world, partner]
            self.counts[kind] += self.watches[world, author]
            number = (terms == act.TERMS).all(1).argmax()
            forgiven = [None, *range(4)] if author == turn else [turn]
            self.refused[world] -= {(author, asked, number) for asked in forgiven}
        return actions

    def figures(self, games: int) -> dict[str, float]:
        counts, seats = self.counts, games * self.watches.sum(1).mean()
        deals = counts["deals on offers"] + counts["deals on counter-offers"]
        accepted, made = counts["leader's offers accepted"], counts["leader's offers"]
        print(f"  {counts['repeats']} offers repeat terms that were refused in that game")
        print(f"  {accepted} acceptances of {made} offers by a player with 9 public points")
        return {
            "Offers made": counts["offers"] / seats,
            "Counter-offers made": counts["counter-offers"] / seats,
            "Offers answered": counts["answers"] / seats,
            "Fraction agreed": deals / (counts["offers"] + counts["counter-offers"]),
        }


def publish(page: str, run: str, games: int, figures: dict[str, dict[str, float]]) -> None:
    """Prints the figures by label, and saves those of the shipped level for the manual."""
    rows = [{"label": label, "episodes": games, "figures": x} for label, x in figures.items()]
    print(text := json.dumps(rows, indent=1), flush=True)
    if (run, games) == (HARD, GAMES[page]):
        (SCORES / f"settlers_{page}.json").write_text(text + "\n")


def manners(run: str, games: int) -> None:
    """The earlier hard level makes offers at any score, and so tests who feeds a leader."""

    def talks(others: Array, **arguments: object) -> dict[str, float]:
        play([network(run), earlier_hard()], others, games, notes := Minutes(~others), **arguments)
        return notes.figures(games)

    print(f"Beside the earlier hard level: {talks(ONE_SEAT, **COUNTER_OFFERS)}")
    nobody = np.zeros_like(ONE_SEAT)
    figures = {
        "Offers only": talks(nobody, trading=True),
        "With counter-offers": talks(nobody, **COUNTER_OFFERS),
    }
    publish("manners", run, games, figures)


def levels(run: str, games: int) -> None:
    def against(player: str, opponent: str, **arguments: object) -> float:
        env_args = arguments | {"player_counts": None}  # a run may have trained on a mix
        return float(marl.evaluate(player, games, opponent, env_args=env_args)["win_rate"])

    def against_earlier(**arguments: object) -> float:
        nets = [network(run), earlier_hard()]
        wins = play(nets, ~ONE_SEAT, games, lambda _, scores, __: scores.argmax(1), **arguments)
        return float(wins[ONE_SEAT].mean())

    medium, easy, plain, traded = f"{ID}:medium", f"{ID}:easy", "Without trading", "With trading"
    figures = {
        "Hard, against release 0.2's hard level": {
            plain: against_earlier(),
            traded: against_earlier(**COUNTER_OFFERS),
        },
        "Hard, against medium": {
            plain: against(run, medium),
            traded: against(run, medium, **COUNTER_OFFERS),
        },
        **{
            f"Hard, against medium, {players} players": {
                plain: against(run, medium, players=players)
            }
            for players in (3, 2)
        },
        "Hard, against bots": {plain: against(run, "scripted")},
        "Easy, against medium": {plain: against(easy, medium)},
        "Easy, against bots": {plain: against(easy, "scripted")},
    }
    publish("levels", run, games, figures)


def trading(run: str, games: int) -> None:
    worlds = np.arange(WORLDS)

    def refusing(game: Settlers, scores: Array, movers: Array) -> Array:
        trades = act.PROPOSES | (act.KIND == act.ACCEPT)
        scores[np.ix_(ONE_SEAT[worlds, movers], trades)] = -np.inf
        return scores.argmax(1)

    def greedy(game: Settlers, scores: Array, movers: Array) -> Array:
        """One seat asks for two cards wherever the policy would propose one for one."""
        actions = scores.argmax(1)
        proposing = ONE_SEAT[worlds, movers] & act.PROPOSES[actions] & (movers >= 0)
        for world in np.flatnonzero(proposing):
            action, seat = actions[world], movers[world]
            terms, countering = act.TERMS[action - act.KIND[action]], action >= act.COUNTER
            if terms.sum() == 0:
                draft = game.bargains[world]["draft"] if countering else game.talks[world]["terms"]
                draft[:] = terms + (terms > 0)
                actions[world] = act.COUNTER_DRAFT if countering else act.OFFER_DRAFT
                game.now.masks["player"][world, seat, actions[world]] = True
                game.bargains[world]["refused"][seat] |= 1 << int(action - act.KIND[action])
        return actions

    for label, habit in (("never trades", refusing), ("asks for two cards, not one", greedy)):
        wins = self_play(run, games, habit, **COUNTER_OFFERS)[ONE_SEAT].mean()
        print(f"One who {label}, against three who trade: {wins:.1%}", flush=True)


def habits(run: str, games: int) -> None:
    early, taken, best, idle = ([] for _ in range(4))

    def watching(game: Settlers, scores: Array, movers: Array) -> Array:
        actions = scores.argmax(1)
        holding = np.isfinite(scores[:, act.PLAY_KNIGHT : act.TRADE]).any(1)
        for world in np.flatnonzero(holding & (movers >= 0)):
            p, seat, kind = game.positions[world], movers[world], act.KIND[actions[world]]
            if kind == act.PLAY_YEAR_OF_PLENTY:
                early.append(p["phase"] == ROLLING)
            if kind == act.PLAY_MONOPOLY:
                held = (p["hand"].sum(0) - p["hand"][seat])[: board.RESOURCES]
                taken.append(held[actions[world] - kind])
                best.append(held.max())
            could = np.isfinite(scores[world, act.PLAY_KNIGHT]) and blocked(p, seat)
            if could and kind in (act.PLAY_KNIGHT, act.END_TURN):
                idle.append(kind == act.END_TURN)
        return actions

    self_play(run, games, watching)
    print(f"{run} plays year of plenty before the roll: {np.mean(early):.0%}")
    print(f"  takes {np.mean(taken):.1f} cards with a monopoly, of at most {np.mean(best):.1f}")
    print(f"  ends a turn under the robber with a knight to play: {np.mean(idle):.0%}")


def speed(run: str, games: int) -> None:
    """Random legal actions with trading. Choosing them is not timed."""
    game, rng = make_batch(ID, 1024, seed=0, trading=True), np.random.default_rng(0)
    step, seconds, count = game.reset(), 0.0, 0
    for tick in range(2000):
        legal = step.masks["player"][np.arange(game.worlds), step.acting.argmax(1)]
        actions = np.tile((rng.random(legal.shape, np.float32) + legal).argmax(1)[:, None], 4)
        start, moves = time.perf_counter(), np.count_nonzero(step.acting)
        step = game.step({"player": actions})
        if tick:  # the first loads the kernels
            seconds, count = seconds + time.perf_counter() - start, count + moves
    print(f"Random play with trading: {count / seconds:,.0f} actions a second")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (levels, manners, trading, habits, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--run", default=HARD)
    parser.add_argument("--games", type=int, help=f"a multiple of {WORLDS}")
    given = parser.parse_args()
    if set(given.parts) - parts.keys() or (given.games or 0) % WORLDS:
        parser.error(f"the parts are {', '.join(parts)}, and --games is a multiple of {WORLDS}")
    torch.set_num_threads(1)
    for name in given.parts:
        parts[name](given.run, given.games or GAMES[name])
