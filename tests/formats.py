"""The run folders in `fixtures/format-N`, and what the release that saved them did with them.

Running this file writes the folders of the present format, and their `expected.json`. They are
never written again.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pettingzoo
from gymnasium import spaces
from torch import nn

import marl
import toys
from marl.algorithms import find
from marl.settings.run import RunSettings
from marl.storage.upgrade import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"hidden": [8, 8], "batch_size": 8, "num_envs": 2, "warmup_steps": 10, "update_every": 4}
SMALL |= {"replay_size": 60, "evaluations": 1, "eval_episodes": 2, "snapshot_every": 0, "lr": 0.01}
SHORT, SMOOTH = {"max_cycles": 6}, {"max_cycles": 6, "continuous_actions": True}


class Lamp(toys.Quiz):
    sees = spaces.Box(0, 255, (16, 16), np.uint8)

    def see(self, agent):
        return self.rng.integers(80 * self.cue + 50, size=(16, 16), dtype=np.uint8)


class Table(toys.Quiz):
    """That release took this observation for a picture."""

    sees = spaces.Box(-1, 1, (16, 16), np.float32)

    def see(self, agent):
        return self.rng.uniform(-1, self.cue / 2, (16, 16)).astype(np.float32)


class Squashed(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(space.shape[0], 6), nn.Tanh())


SOAP = {"optimizer": "soap"}
FORMAT_1 = {  # the arguments of marl.train
    "cnn": (lambda: Lamp(3), "dqn", {}, {"dueling": True, "frame_stack": 2, "lr": 1e-3}),
    "table": (lambda: Table(3), "ddpg", {}, {"lr": 1e-3}),
    "pooled": ("marl/tag-v0", "maddpg", SMOOTH, SOAP | {"critic": "pooled", "noise_kind": "ou"}),
    "separate": ("marl/spread-v0", "maddpg", SHORT, SOAP | {"share_weights": False}),
    "state": ("marl/push-v0", {"adversary": "scripted", "agent": "matd3"}, SMOOTH,
              {"critic_state": True, "layer_norm": True, "grad_clip": 0.5}),
    "practice": ("marl/spread-v0", "ddpg", SMOOTH, SOAP | {"practice_steps": 30}),
    "encoder": ("marl/spread-v0", "maddpg", SMOOTH, SOAP),
    "recurrent": ("marl/spread-v0", "td3", SMOOTH, {"recurrent": True, "window": 2, "burn_in": 1}),
    "deaths": (lambda: toys.ParallelChaos(), "maddpg", {}, {"weight_decay": 0.1}),
}  # fmt: skip
ROLLOUTS = {"rollout_length": 4, "minibatches": 2, "epochs": 2}
GRU = {"rnn": "gru", "window": 3, "burn_in": 1}
FORMAT_2 = {
    "mappo": ("marl/foraging-v0", "mappo", SHORT, ROLLOUTS | GRU | {"team_reward": True}),
    "magnet": ("marl/push-v0", "ppo", SMOOTH, ROLLOUTS | {"pool_size": 2}),
    "qmix": ("marl/speaker_listener-v0", "qmix", SHORT, GRU | {"optimizer": "adam"}),
    "masac": ("marl/spread-v0", "masac", SMOOTH, {"optimizer": "adam"}),
    "exact": ("marl/adversary-v0", "maddpg", SHORT, {"optimizer": "adam", "prioritized": True}),
}
FORMAT_3 = {
    "league": ("marl/push-v0", "maddpg", SHORT, {"pool_size": 2, "league": ["scripted"]}),
    "seat": ("marl/spread-v0", {"agent_0": "scripted", "*": "masac"}, SMOOTH, {}),
    "happo": ("marl/kitchen-v0", "happo", SHORT, ROLLOUTS),
    "pqn": ("marl/battle-v0", "pqn", {"map": "3m"}, ROLLOUTS),
}
RUNS = {
    f"format-{n}/{name}": run
    for n, runs in ((1, FORMAT_1), (2, FORMAT_2), (3, FORMAT_3))
    for name, run in runs.items()
}
NAMES = ["format-1/tag", "format-1/settlers", *RUNS]


def expected(name):
    folder = FIXTURES / name
    return json.loads((folder.parent / "expected.json").read_text())[folder.name]


def code(name):
    """What must be passed again, since a folder cannot hold it."""
    factory = RUNS[name][0] if name in RUNS and callable(RUNS[name][0]) else None
    return {"env": factory, "encoder": Squashed if name.endswith("encoder") else None}


def actions(name):
    """The last policy's first moves in a seeded episode."""
    config, given = json.loads((FIXTURES / name / "config.json").read_text()), code(name)
    policy, found = marl.load(FIXTURES / name, "last", encoder=given["encoder"]), []
    if name.endswith("settlers"):
        env = pettingzoo.make("aec", config["env"], **config["env_args"])
        env.reset(seed=0)
        for agent in env.agent_iter(30):
            found.append(policy.act({agent: env.observe(agent)}, env.infos)[agent])
            env.step(found[-1])
        return found
    make = given["env"] or (lambda **args: pettingzoo.make("parallel", config["env"], **args))
    env = make(**config["env_args"])
    for seed in range(3):
        policy.reset()
        observations, infos = env.reset(seed=seed)
        while env.agents:
            moves = policy.act({agent: observations[agent] for agent in env.agents}, infos)
            found += [round(x, 5) for move in moves.values() for x in np.ravel(move).tolist()]
            observations, _, _, _, infos = env.step(moves)
    return found


def write(name):
    (target, algo, arguments, settings), out = RUNS[name], FIXTURES / name
    fields = (
        find(algo["*"] if isinstance(algo, dict) else algo).Settings.model_fields
        | RunSettings.model_fields
    )
    settings = {key: value for key, value in SMALL.items() if key in fields} | settings
    marl.train(target, algo, arguments, settings, 0, 80, None, out, encoder=code(name)["encoder"])
    for needless in ("curves.png", ".lock"):
        (out / needless).unlink(missing_ok=True)
    facts = {"actions": actions(name)}
    return f'"{out.name}": {json.dumps(facts)}'


if __name__ == "__main__":
    if (folder := FIXTURES / f"format-{FORMAT}").exists():
        sys.exit("the fixtures are written already")
    lines = [write(name) for name in RUNS if name.startswith(folder.name)]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
