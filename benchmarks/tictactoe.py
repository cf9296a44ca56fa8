"""Trains DQN on tic-tac-toe with defaults for 120 s, then plays it against a perfect player."""

import json
import random
import tempfile
from functools import cache
from pathlib import Path

import pettingzoo
from learning import budget

import marl
from marl.policies.acting import Policy
from marl.storage.folder import Folder

ENV, GAMES = "classic/tictactoe-v3", 1000
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
Cells = frozenset[int]


@cache
def outcomes(mine: Cells, theirs: Cells) -> dict[int, int]:
    """Each move's result under perfect play: 1, 0 or -1."""
    return {
        cell: 1
        if any(set(line) <= mine | {cell} for line in LINES)
        else -max(outcomes(theirs, mine | {cell}).values(), default=0)
        for cell in set(range(9)) - mine - theirs
    }


def loss_rate(policy: Policy, seat: str) -> float:
    """The opponent picks at random among its best moves, so the games vary."""
    env, chance, losses = pettingzoo.make("aec", ENV), random.Random(0), 0
    for game in range(GAMES):
        env.reset(seed=game)
        policy.reset()
        marks = {agent: Cells() for agent in env.agents}
        for agent in env.agent_iter():
            observation, reward, over, _, _ = env.last()
            losses += agent == seat and reward < 0
            if over:
                move = None
            elif agent == seat:
                move = policy.act({agent: observation})[agent]
            else:
                results = outcomes(marks[agent], marks[seat])
                move = chance.choice(
                    [c for c in sorted(results) if results[c] == max(results.values())]
                )
            marks[agent] |= {move}
            env.step(move)
    return losses / GAMES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = marl.train(ENV, "dqn", seconds=120, out=folder)
        spent, policy = {"episodes": GAMES} | budget(Folder(Path(folder))), marl.load(run)
    rows = [
        {"label": f"DQN as {seat}", **spent, "figures": {"loss_rate": loss_rate(policy, seat)}}
        for seat in ("player_1", "player_2")
    ]
    print(rows)
    scores = Path(__file__).parents[1] / "results" / "scores"
    scores.mkdir(exist_ok=True)
    (scores / "tictactoe.json").write_text(json.dumps(rows, indent=1) + "\n")
