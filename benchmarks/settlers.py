"""Measures Settlers' levels, what trading is worth, and the faults that a player would notice.

python benchmarks/settlers.py [levels] [trading] [habits] [speed] [--run RUN] [--games N]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch

import marl
from marl.policies.saved import SavedPolicy, weights_of
from marl_envs import make_batch
from marl_envs.batch import Array
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.env import Settlers
from marl_envs.settlers.features.measures import blocked
from marl_envs.settlers.position import ROLLING

ID = "marl/settlers-v0"
WORLDS = 500
Habit = Callable[[Settlers, Array, Array], Array]  # from scores and movers to actions, by world


def play(run: str, games: int, habit: Habit, **arguments: object) -> Array:
    """Who won, `[world, seat]` as shares of each world's games, when `habit` picks the moves."""
    game = make_batch(ID, WORLDS, seed=1, extra_features=True, **arguments)
    assert isinstance(game, Settlers)
    net, step = SavedPolicy.load(weights_of(run)).nets["player"], game.reset()
    owed, wins = np.full(WORLDS, games // WORLDS), np.zeros(step.acting.shape)
    while owed.any():
        movers = step.acting.argmax(1)
        legal = step.masks["player"][np.arange(WORLDS), movers]
        scores = np.full(legal.shape, -np.inf)
        with torch.no_grad():
            scores[legal] = net(torch.from_numpy(step.afterstates["player"])).numpy()
        actions = habit(game, scores, movers)
        step = game.step({"player": np.tile(actions[:, None], wins.shape[1])})
        ended = step.done & (owed > 0)
        wins[ended] += step.stats["won"][ended]
        owed -= ended
    return wins / (games // WORLDS)


def levels(run: str, games: int) -> None:
    medium, easy = f"{ID}:medium", f"{ID}:easy"
    for player, opponent, arguments in (
        (run, medium, {}),
        (run, "scripted", {}),
        (run, medium, {"players": 3}),
        (run, medium, {"players": 2}),
        (run, medium, {"trading": True}),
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
    pairs = np.array([[a in (b, c) for a in range(4)] for b in range(4) for c in range(b)])
    traders, loner = pairs[worlds % len(pairs)], np.eye(4, dtype=bool)[worlds % 4]

    def refusing(seats: Array) -> Habit:
        def habit(game: Settlers, scores: Array, movers: Array) -> Array:
            scores[seats[worlds, movers], act.OFFER : act.REFUSE] = -np.inf
            return scores.argmax(1)

        return habit

    def lopsided(game: Settlers, scores: Array, movers: Array) -> Array:
        """The loner asks for two cards wherever the policy would offer one for one."""
        mine, swaps = loner[worlds, movers], len(act.SWAPS)
        scores[mine, act.OFFER + swaps : act.REFUSE] = -np.inf
        actions = scores.argmax(1)
        for world in np.flatnonzero(mine & (act.KIND[actions] == act.OFFER)):
            offer = actions[world] - act.OFFER
            terms = act.TERMS[offer]
            game.talks[world]["terms"] = terms + (terms > 0)
            game.talks[world]["tried"] |= 1 << offer
            game.now.masks["player"][world, movers[world], act.OFFER_DRAFT] = True
            actions[world] = act.OFFER_DRAFT
        return actions

    for label, seats, habit in (
        ("Two traders, against two who refuse", traders, refusing(~traders)),
        ("One who never trades, against three traders", loner, refusing(loner)),
        ("One who makes only lopsided offers", loner, lopsided),
    ):
        print(
            f"{label}: {play(run, games, habit, trading=True)[seats].sum() / WORLDS:.1%}",
            flush=True,
        )


def habits(run: str, games: int) -> None:
    early, taken, best, idle = ([] for _ in range(4))

    def watching(game: Settlers, scores: Array, movers: Array) -> Array:
        actions = scores.argmax(1)
        for world in np.flatnonzero(np.isfinite(scores[:, act.PLAY_KNIGHT : act.TRADE]).any(1)):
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

    play(run, games, watching)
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
    parts = {part.__name__: part for part in (levels, trading, habits, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--run", default=f"{ID}:hard")
    parser.add_argument("--games", type=int, default=4000, help=f"a multiple of {WORLDS}")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.parts:
        parts[name](given.run, given.games)
