"""Chooses what the user left unset, from the spaces, the budget and the memory.

Under a budget of steps nothing here reads a clock, so the same request gives the same run.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log2, log10
from typing import Any

from marl.adapters.batches import EnvProbe
from marl.networks.cnn import PICTURE_FEATURES
from marl.ops.mlp import WIDEST
from marl.settings.learners import LearnerSettings, OnPolicySettings
from marl.settings.schedules import line
from marl.spaces.actions import ActionCodec
from marl.spaces.layouts import layout_of
from marl.spaces.observations import ObservationCodec
from marl.storage.config import Budget
from marl_envs.batch import Batch, Group
from marl_envs.machine import cores, memory

REPLAY_BYTES = 1 << 30
BATCH_FLOATS = 1 << 22  # observation values in one batch
MANY_AGENTS = 8
MOST_THREADS = 4
SET_FEATURES = 64  # about what a set network gives
SLOW_CALL = 5e-4  # seconds: a batched simulator that takes longer needs many worlds to be fast


def _within(value: float, low: int, high: int) -> int:
    """The power of two at or below `value`, kept in a range."""
    return int(min(max(2 ** int(log2(max(value, 1))), low), high))


@dataclass(frozen=True)
class Task:
    batch: Batch
    probe: EnvProbe
    budget: Budget
    own_encoder: bool = False
    on_policy: bool = False  # once the algorithms are known

    @property
    def fast(self) -> bool:
        """Whether a step costs little beside the learning that it earns."""
        return self.batch.vectorized

    @property
    def steps(self) -> float:
        """The budget, or a guess at the steps that its seconds allow."""
        learning = 1e-5 if self.on_policy else 5e-5 if self.fast else 3e-4  # seconds a step
        rate = 1 / (learning + self.probe.seconds_per_step * (not self.fast))
        return self.budget.steps or rate * (self.budget.seconds or 0)

    @property
    def floats(self) -> int:
        """Values in one joint observation."""
        return sum(g.size * ObservationCodec(g.observation_space).size for g in self.batch.groups)

    @property
    def pictures(self) -> bool:
        codecs = (ObservationCodec(group.observation_space) for group in self.batch.groups)
        return any(not picture.is_table for codec in codecs for picture in codec.pictures)

    def features(self, network: str) -> int:
        """Values in one joint observation, once it has been encoded."""
        total = 0
        for group in self.batch.groups:
            codec = ObservationCodec(group.observation_space)
            each = codec.size - codec.pixels + PICTURE_FEATURES * len(codec.pictures)
            total += group.size * (min(each, SET_FEATURES) if network == "set" else each)
        return total

    @property
    def dense(self) -> bool:
        """Whether the reward changes at nearly every step, so an action soon shows its worth."""
        return self.probe.reward_density > 0.9

    @property
    def crowd(self) -> bool:
        return len(self.batch.agents) > MANY_AGENTS

    @property
    def gamma(self) -> float:
        """A horizon that is a share of the time limit, and shorter where rewards are dense."""
        episode = self.probe.episode_steps and float(self.probe.episode_steps)
        if self.batch.turn_based:
            return 0.95 if episode is not None and episode <= 20 else 0.99
        # Random play may end at once where good play lasts, unless a time limit ended it.
        if episode is None or not self.probe.time_limited:
            return 0.99
        if self.dense:
            return round(min(max(1 - 6 / episode, 0.75), 0.98), 3)
        return round(min(max(1 - (0.5 if self.on_policy else 2.5) / episode, 0.9), 0.99), 3)

    def learner(self, group: Group, given: LearnerSettings, worlds: int) -> dict[str, Any]:
        """Values for any of a learner's settings. `given` has those that the user gave."""
        # A crowd's reward is often a sum, of which each agent's part is as small as ever.
        size, largest = self.probe.reward_sizes[group.name], 3 * (group.size if self.crowd else 1)
        stated = given.model_dump(exclude_unset=True)
        entities = layout_of(group) and not self.own_encoder
        network = stated.get("network", "set" if entities else "mlp")
        common = {
            "gamma": self.gamma,
            "optimizer": "soap",
            "reward_scale": 1.0 if 0.03 <= size <= largest else 10.0 ** -round(log10(size)),
            "network": network,
            "critic": "factored" if self.crowd or network == "set" else "joint",
            "gumbel": "temperature" in stated,
            "window": 12 if getattr(given, "recurrent", False) else 32,
        }
        if isinstance(given, OnPolicySettings):
            return common | self._on_policy(given, worlds)
        return common | self._off_policy(group, dict(given))

    def _on_policy(self, given: OnPolicySettings, worlds: int) -> dict[str, Any]:
        # A short budget needs short rollouts, and more than one pass over each.
        length = _within(self.steps / worlds / 150, 32 if given.rnn else 4, 32)
        length = given.rollout_length if "rollout_length" in given.model_fields_set else length
        most = _within(BATCH_FLOATS / 4 / self.floats, 4, 64 if self.pictures else 1024)
        rows, costly = worlds * length, self.pictures or given.recurrent
        return {
            "hidden": [64, 64],
            "rollout_length": length,
            "epochs": 1 if self.steps > 1e6 or costly else 3,
            "minibatches": max(rows // most, min(rows // 64, 8), 1),
            "lr": line(1e-3 if self.pictures else 3e-3, 1e-4),
            "magnet": 0.3 if self.probe.rivals and not self.batch.turn_based else 0.0,
        }

    def _off_policy(self, group: Group, given: dict[str, Any]) -> dict[str, Any]:
        recurrent, episode = given.get("recurrent"), self.probe.episode_steps
        history = given.get("frame_stack", 1) * (given["window"] if recurrent else 1)
        costly, turns = self.pictures or recurrent, self.batch.turn_based
        # Every agent of a joint step is a sample, so a crowd needs fewer steps in a batch.
        fewer = _within(group.size / 3, 1, 8)
        batch_size = _within(
            BATCH_FLOATS / self.floats / history, 4, 32 if costly else 128 // fewer
        )
        if self.budget.steps:
            updates = 1200 if costly else 3000
            every = min(max(self.steps // updates, 4 if costly else 1), 64 if self.fast else 16)
        else:  # about as long in the environment as in the update, where it is slow enough
            every = 64 // fewer if self.fast else _within(2e-3 / self.probe.seconds_per_step, 2, 8)
            every *= 2 if costly else 1
        longer = 2 if given.get("rnn") else 1  # the steps of one sequence are much alike
        # Values that look only a few steps ahead settle quickly, and can bear larger steps.
        brief = self.gamma < 0.92
        codec = ObservationCodec(group.observation_space)
        wide = codec.size - codec.pixels > 12 or ActionCodec(group.action_space).options > 8
        hidden = [96, 96, 96] if brief else [96, 96] if wide or self.dense else [64, 64]
        stray = round(min(2 / (episode or 100), 0.2), 3)
        return {
            "hidden": [128, 128] if wide and turns else [64, 64] if self.crowd else hidden,
            "n_step": 1 if turns else 5 if self.dense and "noise" in given and not brief else 3,
            "batch_size": batch_size * longer,
            "update_every": every * longer,
            "lr": line(5e-4 if self.pictures else 6e-3 if brief else 2e-3, 5e-5),
            "tau": 0.1 if brief else 0.04,
            "actor_delay": 2,
            "noise": line(1, 0.2) if brief else line(0.5, 0.1),
            # A team's prompt reward is close to a sum of parts, which are quicker to learn.
            **({"critic": "factored"} if brief and self.dense and group.size > 2 else {}),
            # A rival may play anything, so keep meeting odd positions: two random moves a game.
            **({"epsilon": line(1, stray, until=0.1)} if turns else {}),
        }

    def run(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given` is the run's settings that the user gave."""
        episode, fast = self.probe.episode_steps or 1000, self.fast
        slow_calls = fast and not self.budget.steps and self.probe.seconds_per_step > SLOW_CALL
        most = (512 if slow_calls else 256) if fast else 16
        most = _within(BATCH_FLOATS / 4 / self.floats, 2, most)
        worlds = most if slow_calls else _within(self.steps / max(8 * episode, 1000), 1, most)
        worlds = max(worlds, len(self.batch.teams)) if given.get("pool_size") else worlds
        evaluations = max(self.steps / 2e6, 20) if fast else max(self.steps / 1e5, 10)
        evaluations = 5 if slow_calls else int(min(evaluations, 200))
        # Evaluation takes at most about a quarter of the steps that training does.
        allowance = int(self.steps / 4 / evaluations)
        episodes = int(min(max(allowance / episode, 2), 100))
        phase = given.get("practice_steps") or self.steps
        # Starting workers takes a second or two.
        worth_workers = not fast and self.steps * self.probe.seconds_per_step > 5
        endless = 10_000 if self.probe.episode_steps else 1000
        return {
            "num_envs": worlds,
            "warmup_steps": int(min(phase / 20, 5000 if fast else 1000)),
            "workers": worth_workers * self.probe.workers(given.get("num_envs", worlds), cores()),
            "evaluations": evaluations,
            "eval_step_budget": None if fast or "eval_episodes" in given else max(allowance, 2000),
            "eval_episodes": _within(25_000 / episode, 16, 512)
            if fast and not self.pictures
            else episodes,
            "eval_max_episode_steps": 10**6 if fast and self.probe.episode_steps else endless,
        }

    def fused(self, learners: Iterable[LearnerSettings]) -> bool:
        """Whether the networks' time goes to fused operations, and not to torch's own."""
        return not (self.pictures or self.own_encoder) and all(
            getattr(s, "network", "mlp") in ("mlp", "set")
            and not getattr(s, "recurrent", False)
            and max(s.hidden) <= WIDEST
            for s in learners
        )

    def threads(self, fused: bool) -> int:
        if fused:  # a slow environment needs the other cores for its workers
            return min(cores(), MOST_THREADS) if self.fast else 1
        # Torch's threads wait for each other, so they crawl unless cores are to spare.
        return min(max(cores() // 2, 1), MOST_THREADS) if self.pictures else 1

    def reach(self, s: OnPolicySettings) -> int:
        """The rows of one world that a decision and the observations behind it can span."""
        decisions = s.frame_stack + (s.window + s.burn_in) * s.recurrent
        return (
            decisions * s.action_repeat * (len(self.batch.agents) if self.batch.turn_based else 1)
        )

    def replay_size(self, row_bytes: int, worlds: int, learners: Iterable[LearnerSettings]) -> int:
        # A turn's transition holds the rivals' replies, and those of weak, early rivals mislead.
        kept = self.steps / 4 if self.batch.turn_based else 2 * self.steps
        wanted, least = 0.0, 8
        for settings in learners:
            if isinstance(settings, OnPolicySettings):  # an open action may wait for an episode
                least = max(least, 2 * settings.rollout_length + self.reach(settings))
                wanted = max(wanted, worlds * (least + min(self.probe.episode_steps or 200, 200)))
            else:
                wanted = max(
                    wanted,
                    min(max(kept, 10_000), 100_000 if self.fast and self.gamma < 0.92 else 500_000),
                )
        room = min(REPLAY_BYTES, memory() / 4) / row_bytes
        return max(int(min(wanted, room)), least * worlds)
