"""All that a rule may know about the task. It is measured once, and holds no setting."""

from dataclasses import dataclass
from math import inf, log2

LARGEST_SMALL_TEAM = 8
SHORT_GAME = 20  # steps
BATCH_VALUES = 1 << 22  # observation values in one minibatch


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Of the run and, for a learner's rules, of the group that it trains."""

    steps: int | None  # the budget, unless it is in seconds
    seconds: float | None
    device: str
    batched: bool  # one cheap call steps many worlds
    seconds_per_step: float  # read it only under a budget of seconds, or runs will not repeat
    turn_based: bool
    agents: int
    one_team: bool  # of several agents, who move at once
    opposed: bool  # some agents' rewards move against each other
    zero_sum: bool  # of two agents
    perfect_information: bool  # a game of turns, with no chance and no hidden move
    episode_steps: float | None  # in random play; None if no episode ended
    time_limited: bool  # a time limit ended all of those episodes
    dense: bool  # the reward changes at nearly every step
    joint_size: int  # values in all the agents' observations
    images: bool
    worlds: int = 1
    group_size: int = 1
    vector_size: int = 0  # values in one observation, without its images
    entities: bool = False
    discrete_actions: int = 0  # summed over the branches of an action
    continuous_actions: int = 0

    @property
    def crowd(self) -> bool:
        return self.agents > LARGEST_SMALL_TEAM

    @property
    def game(self) -> bool:
        """A contest of discrete moves, in turns or in a few rounds."""
        brief = (self.episode_steps or inf) <= SHORT_GAME
        return self.opposed and not self.continuous_actions and (self.turn_based or brief)

    @property
    def time_limit(self) -> float:
        """The steps of an episode, if agents move at once and a time limit ends it. Otherwise 0."""
        return (self.episode_steps or 0) if self.time_limited and not self.turn_based else 0

    def discount(self, horizons: float, low: float, high: float) -> float:
        """The γ with which that many horizons fill the time limit, kept in a range."""
        return round(min(max(1 - horizons / self.time_limit, low), high), 3)

    def expected_steps(self, on_policy: bool) -> float:
        """The budget, or a guess at the steps that its seconds allow."""
        learning = 1e-5 if on_policy else 5e-5 if self.batched else 3e-4  # seconds a step
        stepping = 0 if self.batched else self.seconds_per_step
        return self.steps or (self.seconds or 0) * (1 / (learning + stepping))


def power_of_two(value: float, low: int, high: int) -> int:
    """The power of two at or below `value`, kept in a range."""
    return int(min(max(2 ** int(log2(max(value, 1))), low), high))
