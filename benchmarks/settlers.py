"""Measures Settlers' levels, their trading, and the faults that a player would notice.

python benchmarks/settlers.py [levels] [manners] [earlier] [trading] [habits] [speed]
    [--run RUN] [--games N]
"""

import argparse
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
from marl_envs.settlers.position import ROLLING, public_points

ID = "marl/settlers-v0"
WORLDS = 500
ONE_SEAT = np.eye(4, dtype=bool)[np.arange(WORLDS) % 4]  # each seat in a quarter of the worlds
EARLIER_HARD = "23ccfae:results/policies/settlers-v0-hard.safetensors"  # in git: release 0.2
COUNTER_OFFERS = {"trading": True, "counter_offers": True}
Habit = Callable[[Settlers, Array, Array], Array]  # from scores and movers to actions, by world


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

    A world that has played its share gets the mover -1.
    """
    game = make_batch(ID, WORLDS, seed=1, extra_features=True, **arguments)
    assert isinstance(game, Settlers)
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
    """A habit that plays the best moves, and counts the talks of the seats that it `watches`.

    The other seats never make a counter-offer, as no earlier level did.
    """

    def __init__(self, watches: Array) -> None:
        self.watches, self.counts = watches, Counter[str]()
        self.refused = [set[tuple[int, ...]]() for _ in range(WORLDS)]  # a seat, and its terms

    def __call__(self, game: Settlers, scores: Array, movers: Array) -> Array:
        scores[~self.watches[np.arange(WORLDS), movers], act.COUNTER :] = -np.inf
        actions, positions, talks = scores.argmax(1), game.positions, game.talks
        counters = game.bargains["counters"]
        for world in np.flatnonzero(game.now.first):
            self.refused[world].clear()
        for world in np.flatnonzero((actions >= act.OFFER) & (movers >= 0)):
            p, action = positions[world], actions[world]
            if act.PROPOSES[action]:
                self._proposal(world, p, act.TERMS[action - act.KIND[action]])
            if talks[world]["open"] and p["mover"] != p["turn"]:
                self._answer(world, p, action)
            elif talks[world]["open"]:
                self._choice(world, p, action, talks[world]["terms"], counters[world])
        return actions

    def _proposal(self, world: int, p: np.void, terms: Array) -> None:
        seat, kind = p["mover"], "offers" if p["mover"] == p["turn"] else "counter-offers"
        if self.watches[world, seat]:
            self.counts.update({kind: 1, "repeats": (seat, *terms) in self.refused[world]})
        self.counts["leader's offers"] += kind == "offers" and _nearly_won(p)
        self.refused[world].add((seat, *terms))

    def _answer(self, world: int, p: np.void, action: int) -> None:
        if self.watches[world, p["mover"]]:
            self.counts["answers"] += 1
            self.counts["leader's offers accepted"] += action == act.ACCEPT and _nearly_won(p)

    def _choice(self, world: int, p: np.void, action: int, terms: Array, counters: Array) -> None:
        author, kind = p["turn"], "deals on offers"
        self.counts["answers"] += counters.any(1).sum() if self.watches[world, author] else 0
        if action != act.WITHDRAW:
            partner = (author + 1 + action - act.DEAL) % p["players"]
            if counters[partner].any():
                author, kind, terms = partner, "deals on counter-offers", counters[partner]
            self.counts[kind] += self.watches[world, author]
            self.refused[world].discard((author, *terms))

    def report(self, games: int) -> None:
        counts, seats = self.counts, games * self.watches.sum(1).mean()
        kinds = "offers", "deals on offers", "counter-offers", "deals on counter-offers", "answers"
        print("  for a seat in a game:", ", ".join(f"{counts[k] / seats:.1f} {k}" for k in kinds))
        deals = counts["deals on offers"] + counts["deals on counter-offers"]
        print(f"  {deals / (counts['offers'] + counts['counter-offers']):.1%} of all end in a deal")
        print(f"  {counts['repeats']} repeat terms that were refused in that game")
        accepted, made = counts["leader's offers accepted"], counts["leader's offers"]
        print(f"  {accepted} acceptances of {made} offers by a player with 9 public points")


def _nearly_won(p: np.void) -> bool:
    return bool(public_points(p, p["turn"]) >= board.WINNING_POINTS - 1)


def manners(run: str, games: int) -> None:
    """The earlier hard level makes offers at any score, and so tests who feeds a leader."""
    for label, others, arguments in (
        ("In every seat", np.zeros_like(ONE_SEAT), {"trading": True}),
        ("In every seat, with counter-offers", np.zeros_like(ONE_SEAT), COUNTER_OFFERS),
        ("In three seats, beside the earlier hard level", ONE_SEAT, COUNTER_OFFERS),
    ):
        play([network(run), earlier_hard()], others, games, notes := Minutes(~others), **arguments)
        print(f"{label}:")
        notes.report(games)


def earlier(run: str, games: int) -> None:
    for arguments in COUNTER_OFFERS, {"trading": True}, {}:
        notes = Minutes(ONE_SEAT)
        wins = play([earlier_hard(), network(run)], ONE_SEAT, games, notes, **arguments)
        print(f"Against three of the earlier hard level {arguments}: {wins[ONE_SEAT].mean():.1%}")
        if arguments:
            notes.report(games)


def levels(run: str, games: int) -> None:
    medium, easy = f"{ID}:medium", f"{ID}:easy"
    for player, opponent, arguments in (
        (run, medium, {}),
        (run, "scripted", {}),
        (run, medium, {"players": 3}),
        (run, medium, {"players": 2}),
        (run, medium, COUNTER_OFFERS),
        (easy, medium, {}),
        (easy, "scripted", {}),
    ):
        result = marl.evaluate(
            player, games, opponent, env_args=arguments | {"player_counts": None}
        )
        print(
            f"{player} against {opponent} {arguments or ''}: {result['win_rate']:.1%}", flush=True
        )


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
    parts = {part.__name__: part for part in (levels, manners, earlier, trading, habits, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--run", default=f"{ID}:hard")
    parser.add_argument("--games", type=int, default=4000, help=f"a multiple of {WORLDS}")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.parts:
        parts[name](given.run, given.games)
