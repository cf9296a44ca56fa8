"""BenchMARL's MADDPG experiment on mpe2's spread, with its logging and evaluation off."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from benchmarl.algorithms import MaddpgConfig
from benchmarl.environments.pettingzoo.common import PettingZooClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig
from tensordict import TensorDict
from torchrl.envs import ExplorationType, PettingZooWrapper, set_exploration_type

from peers.mpe2_spread import EPISODE, Array, Curve, make

GROUP = "agent"
QUIET = {"loggers": [], "create_json": False, "evaluation": False, "render": False}
THEIR_NAMES = {
    "gamma": "gamma",
    "tau": "polyak_tau",
    "batch_size": "off_policy_train_batch_size",
    "share_weights": "share_policy_params",
    "num_envs": "off_policy_n_envs_per_worker",
    "replay_size": "off_policy_memory_size",
    "warmup_steps": "off_policy_init_random_frames",
}


class Spread(PettingZooClass):
    """BenchMARL's own task looks for spread in `pettingzoo.mpe`, from where it has moved."""

    def get_env_fun(self, seed: int | None, **_: Any) -> Callable[[], PettingZooWrapper]:
        return lambda: PettingZooWrapper(make(self.config["N"]), seed=seed)

    def has_state(self) -> bool:
        return False  # mpe2's state only repeats the observations, at a cost in time


class OutOfTime(Exception):
    """Ends an experiment, which has no budget in seconds of its own."""


class Timekeeper(Callback):
    def __init__(self, curve: Curve, settings: dict[str, Any] | None) -> None:
        super().__init__()
        self.curve, self.settings, self.updates = curve, settings, 0

    def on_batch_collected(self, batch: TensorDict) -> None:
        if not self.settings:
            return
        for loss, schedule in (("loss_actor", "actor_lr"), ("loss_value", "critic_lr")):
            optimiser = self.experiment.optimizers[GROUP][loss]
            optimiser.param_groups[0]["lr"] = self.curve.follow(self.settings[schedule])
        # Its noise is added to actions in [0, 1], and ours to actions in [-1, 1].
        noise = self.experiment.group_policies[GROUP][-1]
        for value in (noise.sigma, noise.sigma_init, noise.sigma_end):
            value.fill_(self.curve.follow(self.settings["noise"]) / 2)

    def on_train_step(self, batch: TensorDict, group: str) -> None:
        self.updates += 1
        self.curve.tick(self.greedy)
        if self.curve.progress >= 1:
            raise OutOfTime

    def greedy(self, observations: Array) -> Array:
        seen = TensorDict({"observation": torch.from_numpy(observations)}, observations.shape[:2])
        with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
            chosen = self.experiment.policy(TensorDict({GROUP: seen}, len(observations)))
        return chosen[GROUP, "action"].numpy()


def updating(agents: int, rows: int, settings: dict[str, Any]) -> Iterator[int]:
    given = settings | {"replay_size": rows, "num_envs": 1}
    experiment = _experiment(agents, given, off_policy_collected_frames_per_batch=10 * EPISODE)
    played = next(iter(experiment.collector)).exclude(*experiment._get_excluded_keys(GROUP))
    played = experiment.algorithm.process_batch(GROUP, played).reshape(-1)
    replay = experiment.replay_buffers[GROUP]
    while len(replay) < rows:  # mpe2 is slow, and what the rows hold costs nothing
        replay.extend(played)
    while True:
        experiment._optimizer_loop(GROUP)
        yield 1


def train(settings: dict[str, Any] | None, **budget: Any) -> dict[str, Any]:
    pace = {}
    if settings:
        worlds, every = settings["num_envs"], settings["update_every"]
        frames = worlds * max(round(every / worlds), 1)
        pace["off_policy_collected_frames_per_batch"] = frames
        pace["off_policy_n_optimizer_steps"] = max(round(frames / every), 1)
    experiment, curve = _experiment(3, settings or {}, **pace), Curve(**budget)
    keeper = Timekeeper(curve, settings)
    keeper.experiment = experiment
    experiment.callbacks.append(keeper)  # only now, since an experiment pickles those it is given
    curve.start()
    with suppress(OutOfTime):
        experiment.run()
    return {"curve": curve.points, "steps": experiment.total_frames, "updates": keeper.updates}


def _experiment(agents: int, settings: dict[str, Any], **changes: Any) -> Experiment:
    """Settings have our names. Those that are left out keep BenchMARL's defaults."""
    changes |= {theirs: settings[ours] for ours, theirs in THEIR_NAMES.items() if ours in settings}
    algorithm, model = MaddpgConfig.get_from_yaml(), MlpConfig.get_from_yaml()
    if settings:
        algorithm.share_param_critic = settings["share_weights"]
        model.num_cells, model.activation_class = settings["hidden"], torch.nn.ReLU
        changes["clip_grad_val"] = None
    config = replace(ExperimentConfig.get_from_yaml(), **QUIET, **changes)
    task = Spread("SIMPLE_SPREAD", {"N": agents, "max_cycles": EPISODE})
    return Experiment(task, algorithm, model, seed=0, config=config)
