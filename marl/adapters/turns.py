"""One copy of a turn-based environment, whose rewards are checked as they are paid."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from math import isclose
from numbers import Real
from typing import Any

from pettingzoo import AECEnv

from marl._utils.errors import EnvError, warn
from marl.adapters.apis import Adapter, AgentStep

MISCOUNTED = (
    "last() loses or repeats rewards that are in self.rewards. In step(), first set "
    "self._cumulative_rewards[agent] = 0 for the mover and call self._clear_rewards(), then fill "
    "self.rewards, and end with self._accumulate_rewards()"
)


class AECAdapter(Adapter):
    """An AECEnv. Finished agents take their last, empty turns within the step that ends them."""

    turn_based = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._ledger = Ledger()
        self._own_last = type(env).last is not AECEnv.last  # which may change rewards on purpose

    def reset(self, seed: int) -> Iterator[AgentStep]:
        self._reset_env(seed)
        self._ledger.open(self._cumulative_rewards)
        self._playing: dict[Hashable, None] = {}  # those who have moved and not yet finished
        return self._until_a_move()

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        self.env.step(*actions.values())
        self._ledger.record(getattr(self.env, "rewards", {}))
        return self._until_a_move()

    @property
    def _cumulative_rewards(self) -> Any:
        return getattr(self.env, "_cumulative_rewards", {})  # one with its own last() has none

    def _until_a_move(self) -> Iterator[AgentStep]:
        just_finished = set()
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self.env.last()
            acting = not (terminated or truncated)
            if agent in just_finished and not acting:
                raise EnvError(
                    f"{agent} has finished but is selected again: "
                    "begin step() with self._was_dead_step(action) for a finished agent"
                )
            reward = self._ledger.settle(agent, reward, self._own_last)
            yield AgentStep(agent, observation, info, reward, terminated, truncated, acting)
            if acting:
                self._playing[agent] = None
                return
            just_finished.add(agent)
            self._playing.pop(agent, None)
            self.env.step(None)
        yield from self._without_a_turn()

    def _without_a_turn(self) -> Iterator[AgentStep]:
        """Ends those who were removed early, and pays what `last()` can no longer give."""
        env, ledger = self.env, self._ledger
        unpaid = ledger.owed if ledger.in_use else self._cumulative_rewards
        for agent in {**self._playing, **ledger.owed}:
            reward, ends = unpaid.get(agent, 0.0), agent in self._playing
            cut = ends and bool(env.truncations.get(agent) and not env.terminations.get(agent))
            yield AgentStep(agent, None, env.infos.get(agent), reward, ends and not cut, cut, False)


class Ledger:
    """Adds up `env.rewards`, to compare with what `last()` gives each agent."""

    def __init__(self) -> None:
        self.in_use = False  # some environments write only to `_cumulative_rewards`
        self._readable = True

    def open(self, starting: Mapping[Hashable, Any]) -> None:
        self.owed: dict[Hashable, float] = defaultdict(float)
        self._paid: dict[Hashable, float] = defaultdict(float)
        self._recorded: dict[Hashable, Any] = {}
        self.record(dict(starting))

    def record(self, rewards: Any) -> None:
        for agent, reward in rewards.items():
            if not isinstance(reward, Real):
                self.in_use = self._readable = False
            elif reward and reward is not self._recorded.get(agent):
                self.owed[agent] += float(reward)
                self.in_use = self._readable
                # An equal number that is a new object shows, next time, if it was left in place.
                rewards[agent] = self._recorded[agent] = reward + 0.0

    def settle(self, agent: Hashable, given: Any, trusted: bool) -> Any:
        """The agent's reward since its last turn."""
        owed = self.owed.pop(agent, 0.0)
        self._paid[agent] += owed
        if trusted or not (self.in_use and isinstance(given, Real)) or _close(given, owed):
            return given
        # Nothing, or the whole episode's sum, is a slip whose meaning is plain.
        if given and not _close(given, self._paid[agent]):
            raise EnvError(MISCOUNTED)
        warn(f"{MISCOUNTED}. Until then, training takes them from self.rewards")
        return owed


def _close(given: Any, expected: float) -> bool:
    return isclose(given, expected, rel_tol=1e-4, abs_tol=1e-4)
