"""The settings of the loop, which hold for a whole run."""

from typing import Annotated

from pydantic import BeforeValidator

from marl.settings.base import Settings, setting
from marl.settings.schedules import Schedule, line

Players = Annotated[tuple[str, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class RunSettings(Settings):
    """The whole run"""

    num_envs: int = setting(16, ge=1, le=65_536)
    """Copies of the environment that step together."""
    workers: int = setting(0, ge=0, le=256)
    """Processes that step an external environment while the learner updates; 0 for none."""
    max_failures: int = setting(0, ge=0)
    """Times that a world which fails, crashes or hangs is rebuilt before the run stops."""
    threads: int = setting(1, ge=1, le=256)
    """Cores that the networks use."""
    record: bool = True
    """Record an update once and replay it. Turn it off to debug a learner."""
    replay_size: int = setting(100_000, ge=2, le=2_000_000_000)
    """Joint steps that the replay holds."""
    replay_on_device: bool = False
    """Keep the replay on the run's GPU."""
    warmup_steps: int = setting(1000, ge=0)
    """Steps of random play before the first update."""
    practice_steps: int = setting(0, ge=0)
    """Steps of random play in which encoders learn to predict the next observation."""
    shaping: Schedule = line(1.0, 0.0, until=0.5)
    """Weight of the environment's shaping rewards in training. They never enter a score."""
    max_episode_steps: int | None = setting(None, ge=1)
    """Truncate episodes after this many steps."""
    image_size: int | None = setting(None, ge=16)
    """Each side of an external environment's images is shrunk to between this and twice this."""
    action_scale: float | None = setting(None, gt=0)
    """Where an external environment's bounds are far wider, actions are spread around this size."""
    evaluations: int = setting(10, ge=1, le=10_000)
    """Evaluations over the budget. Each adds a row to `metrics.csv`."""
    eval_episodes: int = setting(100, ge=1, le=100_000)
    """Episodes in each."""
    eval_step_budget: int | None = setting(None, ge=1)
    """An evaluation begins no more episodes after this many steps."""
    eval_max_episode_steps: int = setting(10_000, ge=1)
    """The horizon of an evaluation, where episodes do not end. `marl eval` uses it too."""
    competitive: bool = False
    """Whether the learners compete, so that a rising return does not mean a better policy."""
    opponent: str | None = None
    """The player against whom a competitive run is judged, by its win rate."""
    target_score: float | None = None
    """End the run at the first evaluation that scores this much."""
    league: Players = ()
    """Players that join the league: opponents in a contest, partners in a cooperative task."""
    pool_size: int = setting(0, ge=0, le=1000)
    """Past snapshots kept as opponents for self-play."""
    pool_share: float = setting(0.25, gt=0, le=1)
    """Fraction of the worlds in which a member of the league plays."""
    checkpoint_seconds: float | None = setting(None, gt=0)
    """Seconds between checkpoints; unset, 20 or as many more as keep their cost under 5%."""
    snapshot_every: int = setting(5, ge=0)
    """Evaluations between numbered snapshots; 0 for none."""
    video_every: int = setting(0, ge=0)
    """Evaluations between videos; 0 for none."""
    tensorboard: bool = False
    """Write the metrics for TensorBoard too."""

    @property
    def has_league(self) -> bool:
        return bool(self.pool_size or self.league)
