"""The settings of the loop, which hold for a whole run."""

from pydantic import Field

from marl.learners.settings import Settings


class RunSettings(Settings):
    """The whole run"""

    chosen = frozenset(
        {"num_envs", "threads", "workers", "replay_size", "replay_on_device", "warmup_steps"}
        | {"evaluations", "eval_episodes", "eval_step_budget", "eval_max_episode_steps"}
        | {"competitive"}
    )

    num_envs: int = Field(16, ge=1, le=65_536)
    """Copies of the environment that step together."""
    workers: int = Field(0, ge=0, le=256)
    """Extra processes that step a plugged-in environment."""
    threads: int = Field(1, ge=1, le=256)
    """Threads for torch."""
    replay_size: int = Field(100_000, ge=2, le=2_000_000_000)
    """Joint steps that the replay holds."""
    replay_on_device: bool = False
    """Keep the replay on the run's GPU."""
    warmup_steps: int = Field(1000, ge=0)
    """Steps of random play before the first update."""
    practice_steps: int = Field(0, ge=0)
    """Steps of random play in which encoders learn to predict the next observation."""
    max_episode_steps: int | None = Field(None, ge=1)
    """Truncate episodes after this many steps."""
    evaluations: int = Field(10, ge=1, le=10_000)
    """Evaluations over the budget. Each adds a row to `metrics.csv`."""
    eval_episodes: int = Field(100, ge=1, le=100_000)
    """Episodes in each."""
    eval_step_budget: int | None = Field(None, ge=1)
    """An evaluation begins no more episodes after this many steps."""
    eval_max_episode_steps: int = Field(10_000, ge=1)
    """Stands in for an unset `max_episode_steps` in evaluations, `marl eval` included."""
    competitive: bool = True
    """Whether the learners compete, so that a rising return does not mean a better policy."""
    opponent: str | None = None
    """The player against whom a competitive run is judged, by its win rate."""
    target_score: float | None = None
    """End the run at the first evaluation that scores this much."""
    pool_size: int = Field(0, ge=0, le=1000)
    """Past snapshots kept as opponents for self-play."""
    pool_share: float = Field(0.25, gt=0, le=1)
    """Share of the worlds in which one team faces a past snapshot."""
    checkpoint_seconds: float | None = Field(None, gt=0)
    """Seconds between checkpoints; unset, 20 or as many more as keep their cost under 5%."""
    snapshot_every: int = Field(5, ge=0)
    """Evaluations between numbered snapshots; 0 for none."""
    video_every: int = Field(0, ge=0)
    """Evaluations between videos; 0 for none."""
    tensorboard: bool = False
    """Write the metrics for TensorBoard too."""
