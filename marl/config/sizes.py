"""Measures a task's facts, and chooses a run's sizes: worlds, threads, replay and evaluation.

Under a budget of steps, no clock affects a value that steers learning.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

from marl.adapters.probing import Probe
from marl.ops.mlp import WIDEST
from marl.settings.base import Values, rule
from marl.settings.facts import BATCH_VALUES, Facts, power_of_two
from marl.settings.learners import OnPolicySettings
from marl.settings.run import RunSettings
from marl.spaces.actions import ActionCodec
from marl.spaces.layouts import layout_of
from marl.spaces.nested import notes_on
from marl.spaces.observations import ObservationCodec
from marl.storage.config import Budget
from marl_envs.batch import Batch, Group
from marl_envs.machine import cores, memory

REPLAY_BYTES = 1 << 30
MOST_THREADS, MOST_PROCESSES = 4, 8
SLOW_CALL = 5e-4  # seconds: a batched simulator that takes longer needs many worlds to be fast
DENSE = 0.9  # the fraction of steps whose reward is not the commonest one


def measure(batch: Batch, probe: Probe, budget: Budget, device: str) -> Facts:
    codecs = [(group.size, ObservationCodec(group.observation_space)) for group in batch.groups]
    return Facts(
        steps=budget.steps,
        seconds=budget.seconds,
        device=device,
        batched=batch.vectorized,
        seconds_per_step=probe.seconds_per_step,
        turn_based=batch.turn_based,
        agents=len(batch.agents),
        one_team=len(batch.agents) > 1 and len(batch.teams) == 1 and not batch.turn_based,
        opposed=probe.rivals,
        zero_sum=probe.zero_sum,
        perfect_information=probe.perfect_information,
        episode_steps=probe.episode_steps and float(probe.episode_steps),
        time_limited=probe.time_limited,
        dense=bool(probe.reward_density > DENSE),
        joint_size=sum(agents * codec.size for agents, codec in codecs),
        images=any(not image.is_matrix for _, codec in codecs for image in codec.images),
    )


def of_group(facts: Facts, group: Group) -> Facts:
    seen, done = ObservationCodec(group.observation_space), ActionCodec(group.action_space)
    return replace(
        facts,
        group_size=group.size,
        vector_size=seen.size - seen.pixels,
        entities=bool(layout_of(group)),
        discrete_actions=done.discrete,
        continuous_actions=done.continuous,
    )


def horizon(batch: Batch, probe: Probe) -> int:
    """The steps after which an evaluation takes an episode never to end."""
    if not (longest := probe.longest_episode):
        return 1000
    return max(10**6 if batch.vectorized else 10_000, int(10 * longest))


def reach(s: OnPolicySettings, facts: Facts) -> int:
    """The rows of one world that a decision and the observations behind it can span."""
    decisions = s.frame_stack + (s.window + s.burn_in if s.legacy_lstm else 0)
    return decisions * s.action_repeat * (facts.agents if facts.turn_based else 1)


@dataclass(frozen=True)
class Load:
    """What a run has to carry. The worlds are chosen first, since the learners' rules read them."""

    batch: Batch
    probe: Probe
    facts: Facts
    steps: float  # that the slowest learner expects
    learners: tuple[Any, ...] = ()  # their settings
    row_bytes: int = 1  # of the replay
    contest: bool = False  # opposed teams are trained

    @property
    def fused(self) -> bool:
        """Whether the networks' time goes to fused operations, and not to torch's own."""
        for s in map(dict, self.learners):
            own = s.get("network", "mlp") not in ("mlp", "set") or s.get("encoder")
            if own or s.get("legacy_lstm") or max(s["hidden"]) > WIDEST:
                return False
        return self.facts.device == "cpu" and not self.facts.images

    @property
    def slow_calls(self) -> bool:
        facts = self.facts
        return facts.batched and not facts.steps and facts.seconds_per_step > SLOW_CALL


class Sizes(RunSettings):
    @rule("num_envs")
    def worlds(self, load: Load) -> Values:
        """As many as the simulator steps cheaply, while each still plays many episodes."""
        facts, most = load.facts, (512 if load.slow_calls else 256) if load.facts.batched else 16
        most = MOST_PROCESSES if load.probe.process_per_world else most
        most = power_of_two(BATCH_VALUES / 4 / facts.joint_size, 2, most)
        episodes = 8 if facts.batched else 32
        affordable = load.steps / max(episodes * (facts.episode_steps or 1000), 1000)
        count = most if load.slow_calls else power_of_two(affordable, 1, most)
        teams = len(load.batch.teams)
        sides = teams if teams > 1 else facts.agents  # each needs a world of the league
        return {"num_envs": max(count, sides) if self.has_league else count}

    @rule("image_size")
    def small_images(self, load: Load) -> Values:
        """Large images fill the replay and slow the network."""
        notes = (notes_on(group.observation_space) for group in load.batch.groups)
        return {name: value for each in notes for name, value in each.items()}

    @rule("action_scale")
    def useful_actions(self, load: Load) -> Values:
        """Trials show that the actions which pay have another size than their bounds suggest."""
        return {"action_scale": load.probe.action_scale} if load.probe.action_scale else {}

    @rule("warmup_steps")
    def warm_up(self, load: Load) -> Values:
        """A twentieth of the budget, up to a limit."""
        phase = self.practice_steps or load.steps
        return {"warmup_steps": int(min(phase / 20, 5000))}

    @rule("workers", "threads")
    def processors(self, load: Load) -> Values:
        """The cores go to a slow environment's workers, or else to the networks."""
        facts, free = load.facts, cores()
        # Starting workers takes a second or two.
        worth_it = not facts.batched and load.steps * facts.seconds_per_step > 5
        if load.fused:
            threads = free if facts.batched else 1
        else:  # torch's threads wait for each other, so they crawl unless cores are to spare
            threads = max(free // 2, 1) if facts.images else 1
        workers = load.probe.workers(self.num_envs, free) if worth_it else 0
        return {"workers": workers, "threads": min(threads, MOST_THREADS)}

    @rule("replay_size")
    def replay(self, load: Load) -> Values:
        """The whole run or a few rollouts, within 1 GiB and a quarter of the memory."""
        facts, wanted, least = load.facts, 0.0, 8
        # A turn's transition holds the opponents' replies, and those of weak, early ones mislead.
        kept = max(load.steps / 4 if facts.turn_based else 2 * load.steps, 10_000)
        for s in load.learners:
            if isinstance(s, OnPolicySettings):  # an open action may wait for an episode
                least = max(least, 2 * s.rollout_length + reach(s, facts))
                rows = self.num_envs * (least + min(facts.episode_steps or 200, 200))
            else:
                rows = min(kept, 100_000 if facts.batched and s.short_horizon else 500_000)
            wanted = max(wanted, rows)
        room = min(REPLAY_BYTES, memory() / 4) / load.row_bytes
        return {"replay_size": max(int(min(wanted, room)), least * self.num_envs)}

    @rule("replay_on_device")
    def gpu_memory(self, load: Load) -> Values:
        """The replay fits in half of the GPU's free memory."""
        device = load.facts.device
        room = 0 if device == "cpu" else torch.cuda.mem_get_info(device)[0] / 2
        return {"replay_on_device": True} if load.row_bytes * self.replay_size < room else {}

    @rule("evaluations", "eval_episodes", "eval_step_budget")
    def evaluation(self, load: Load) -> Values:
        """Evaluation takes at most about a quarter of the steps that training does."""
        facts, episode = load.facts, load.facts.episode_steps or 1000
        count = max(load.steps / 2e6, 20) if facts.batched else max(load.steps / 1e5, 10)
        count = 5 if load.slow_calls else int(min(count, 200))
        steps = int(load.steps / 4 / count)
        episodes = int(min(max(steps / episode, 2), 100))
        if facts.batched and not facts.images:
            episodes = power_of_two(25_000 / episode, 16, 512)
        whole = facts.batched or "eval_episodes" in self.model_fields_set
        limit = None if whole else max(steps, 2000)
        return {"evaluations": count, "eval_episodes": episodes, "eval_step_budget": limit}

    @rule("eval_max_episode_steps")
    def whole_episodes(self, load: Load) -> Values:
        """Far more than an episode of random play, or 1,000 where none was seen to end."""
        return {"eval_max_episode_steps": horizon(load.batch, load.probe)}

    @rule("competitive")
    def contest(self, load: Load) -> Values:
        """Teams whose rewards move against each other are being trained."""
        return {"competitive": True} if load.contest else {}
