"""Plays a run's evaluations: of its snapshots, of random play, and the fresh score at its end."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.evaluation.arena import worlds_for
from marl.evaluation.episodes import Episodes, play, seed_for
from marl.evaluation.loaded import episode_limit
from marl.policies.factory import PlayerFactory, Source
from marl.policies.lineup import Lineup
from marl.policies.saved import SavedPolicy
from marl.training.loop import Loop

FRESH_EPISODES, BASELINE_EPISODES = 1000, 30  # for the last score and for random play's
FRESH_FRACTION = 0.05  # of the budget, after which the last score begins no more episodes
LEAST_STEPS = 2000  # that either may take, unless the whole run is shorter
EVALUATION_FRACTION = 0.12  # of a budget of seconds, for all the evaluations together
MOST_LEVELS = 9  # of constant actions that are tried
MATCHES = 4  # that a snapshot of self-play plays, in as long as one evaluation takes


class Evaluator:
    """Nothing here changes what a run saves, so any of it may be interrupted."""

    def __init__(
        self, loop: Loop, env_spec: EnvSpec, factory: PlayerFactory, stack: ExitStack
    ) -> None:
        """Its environment stays open until `stack` closes, since closing one can quit pygame."""
        self.loop, self.run, self.config = loop, loop.plan.run, loop.plan.config
        run = self.run
        # Whether a return says which of two snapshots is the better.
        self.judged = bool(run.opponent) or not run.competitive
        self.self_play = not self.judged and len(loop.batch.teams) > 1
        teams = len(loop.batch.teams) if run.opponent or self.self_play else 1
        most = run.eval_episodes if env_spec.built_in else max(run.num_envs, teams)
        batch = open_batch(env_spec, worlds_for(loop.batch, min(run.eval_episodes, most), teams))
        self.factory = factory.at(stack.enter_context(batch))
        # An opponent that cannot play is refused now, and not at the first evaluation.
        for group in batch.groups if run.opponent else ():
            self.factory.player(run.opponent or "", group, np.random.default_rng())
        # Errors that have stopped the run. Each changes the seed, or it could come back for ever.
        self.setbacks = 0
        self._latest_steps = 0

    def evaluate(self, snapshot: SavedPolicy) -> dict[str, Any]:
        played = self._play(snapshot, self.run.opponent, **self._limits())
        self._latest_steps = played.steps
        agent_stats = {
            name: {
                agent: float(column[counted].mean())
                for agent, column, scored in zip(
                    played.agents, values.T, played.scored.T, strict=True
                )
                if (counted := scored & np.isfinite(column)).any()
            }
            for name, values in played.stats.items()
        }
        return played.means() | {"agent_stats": agent_stats}

    def match(self, snapshot: SavedPolicy, opponent: Source) -> Episodes:
        """One of the short contests that show the progress of self-play."""
        return self._play(snapshot, opponent, distinct=True, **self._limits(1 / MATCHES))

    def random_score(self) -> dict[str, Any]:
        """What random play gets in the seats that are being trained."""
        limits = self._limits()
        limits["episodes"] = max(limits["episodes"], BASELINE_EPISODES)
        limits["allowance"] = limits["allowance"] or self._least_steps()
        return self._play(self.loop.snapshot(), self.run.opponent, "random", **limits).summary()

    def constant_score(self, snapshot: SavedPolicy, against: str | None) -> dict[str, Any]:
        """What the best of a few constant actions gets in those seats, on new episodes."""
        codecs = [self.loop.replay.action_codec[name] for name in self.loop.trained]
        count = min(max(max(c.branches, default=0) or MOST_LEVELS for c in codecs), MOST_LEVELS)
        limits = self._limits(1 / count)

        def score(level: float) -> float:
            return float(self._play(snapshot, against, level, **limits).own_returns.mean())

        best = max(np.linspace(0, 1, count).tolist(), key=score)
        return self.fresh_score(snapshot, against, best)

    def fresh_score(
        self, snapshot: SavedPolicy, against: str | None, replacement: Source | None = None
    ) -> dict[str, Any]:
        """On episodes that no evaluation has seen."""
        steps = max(int(self.loop.steps * FRESH_FRACTION), self._latest_steps, self._least_steps())
        seconds = self.config.seconds and self.config.seconds * FRESH_FRACTION
        scores = 4 if self.self_play else 2  # that the verdict asks for
        limits: dict[str, Any] = {"allowance": steps, "seconds": seconds and seconds / scores}
        episodes = max(self.run.eval_episodes, FRESH_EPISODES)
        played = self._play(snapshot, against, replacement, episodes, "fresh", True, **limits)
        return played.summary()

    def _limits(self, fraction: float = 1.0) -> dict[str, Any]:
        """Episodes that the user has asked for are never cut short by the clock."""
        run, config = self.run, self.config
        allowance = run.eval_step_budget and max(int(run.eval_step_budget * fraction), 1)
        seconds = None
        if config.seconds and "eval_episodes" in config.auto:
            seconds = config.seconds * EVALUATION_FRACTION * fraction / run.evaluations
            seconds /= 2 if self.self_play else 1  # its matches take the other half
        return {"episodes": run.eval_episodes, "allowance": allowance, "seconds": seconds}

    def _least_steps(self) -> int:
        return min(LEAST_STEPS, self.config.steps or LEAST_STEPS)

    def _play(
        self,
        snapshot: SavedPolicy,
        against: Source | None,
        replacement: Source | None = None,
        episodes: int = 1,
        purpose: str = "evaluation",
        distinct: bool = False,
        **limits: Any,
    ) -> Episodes:
        lineup = Lineup.of(self.factory.batch, snapshot, against, replacement=replacement)
        seed = seed_for(f"{purpose} {self.setbacks}", self.config.seed)
        limit = episode_limit(self.run)
        return play(self.factory, lineup, episodes, seed, limit, distinct=distinct, **limits)
