"""A user's own learner, network and player, from their own file or given as objects."""

import ast
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import marl
import toys
from marl import algorithms, learners
from marl.algorithms import DQN, PPO
from marl.learners import Decision, Network, OffPolicyLearner, setting
from marl.policies.acting import Policy
from marl.storage.folder import Folder

EXAMPLES = Path(__file__).parents[1] / "scenarios" / "examples"
HYSTERETIC, REINFORCE = f"{EXAMPLES}/hysteretic.py:Hysteretic", f"{EXAMPLES}/reinforce.py:Reinforce"
BRIEF = {"evaluations": 2, "eval_episodes": 4, "num_envs": 4, "hidden": [16], "warmup_steps": 20}


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_, **__: None)


def train(out, algo, target=toys.Quiz, steps=200, env_args=None, **settings):
    return marl.train(target, algo, env_args, BRIEF | settings, 0, steps, out=out, quiet=True)


def in_a_new_process(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_the_built_in_algorithms_import_only_what_a_user_may():
    for module in {path.partition(":")[0] for path in algorithms.ALGORITHMS.values()}:
        source = Path(algorithms.__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("marl"):
                allowed = learners.__all__ if node.module == "marl.learners" else ["DQN", "MAPPO"]
                assert {alias.name for alias in node.names} <= set(allowed)


@pytest.mark.parametrize(
    ("algo", "settings", "column"),
    [(HYSTERETIC, {"update_every": 4}, "bad_news"), (REINFORCE, {"rollout_length": 8}, "entropy")],
    ids=["hysteretic", "reinforce"],
)
def test_the_examples_learn_and_log(tmp_path, algo, settings, column):
    run = train(tmp_path, algo, steps=1500, lr=0.01, **settings)
    assert marl.evaluate(run, 50)["mean_return"] > 0.9
    assert run.metrics[-1][f"{column}/agent"] >= 0


def test_a_users_settings_are_typed_and_keep_their_own_defaults(tmp_path):
    with pytest.raises(marl.MarlError, match="hysteresis=7"):
        train(tmp_path, HYSTERETIC, hysteresis=7)
    with pytest.raises(marl.MarlError, match="try hysteresis"):
        train(tmp_path, HYSTERETIC, hysterisis=0.5)
    saved = Folder(train(tmp_path, REINFORCE, steps=40).folder).read_config().settings
    assert (saved["epochs"], saved["entropy"]) == (1, 0.01)  # a built-in would be given 3 epochs


def test_a_stock_network_opens_without_the_learners_file(tmp_path):
    own = Path(shutil.copy(EXAMPLES / "hysteretic.py", tmp_path / "mine_only.py"))
    run = train(tmp_path / "run", f"{own}:Hysteretic", "marl/spread-v0")
    own.unlink()
    result = in_a_new_process(
        f"import marl; print(marl.evaluate({str(run.folder)!r}, 2)['episodes'])"
    )
    assert result.stdout == "2\n", result.stderr


class Homemade(OffPolicyLearner):
    """Uses torch's own optimiser and random numbers, and keeps odds and ends."""

    policy_kind = "q"

    def __init__(self, setup):
        super().__init__(setup)
        self.adam = torch.optim.Adam(self.policy.parameters(), 0.01)
        self.recent, self.counts, self.bias = deque(maxlen=3), {1: 0}, torch.zeros(())

    def explore(self, policy, inputs):
        values = policy(inputs)
        return Decision(policy.act(inputs).actions, extras={"best": values.amax(-1)})

    def update(self, batch):
        values = self.policy.taken(self.policy(batch.inputs), batch.actions)
        wobble = torch.randn_like(values) + self.bias + sum(self.recent) + self.counts[1] / 100
        loss = self.td_loss(values, batch.returns + wobble + batch.extra("best") / 9, batch.weights)
        self.minimize("loss", loss, self.adam)
        self.recent.append(min(loss.item(), 0.1))
        self.counts[1] += 1
        self.bias = self.bias - 0.01


class Leaky(Network):
    class Settings(Network.Settings):
        leak: float = setting(0.5, ge=0, le=1)

    def __init__(self, inputs, outputs, settings):
        super().__init__(inputs, outputs, settings)
        self.state_size, self.leak = settings.hidden[0], settings.leak
        self.read, self.out = (
            nn.Linear(inputs, self.state_size),
            nn.Linear(self.state_size, outputs),
        )

    def forward(self, x, state):
        state = self.leak * state + self.read(x)
        return self.out(state.relu()), state


@pytest.mark.parametrize(
    ("algo", "settings"),
    [(Homemade, {"warmup_steps": 22}), (REINFORCE, {"network": Leaky, "rollout_length": 8})],
    ids=["homemade", "reinforce"],
)
def test_resuming_is_exact(tmp_path, algo, settings):
    settings |= {"lr": 0.01, "gamma": 0.9, "target": "marl/spread-v0"} | (
        {"epsilon": 0.1} if algo is Homemade else {}
    )
    torch.manual_seed(1)
    whole = train(tmp_path / "whole", algo, steps=400, **settings)
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(1).get_state())
    halves = marl.resume(train(tmp_path / "halves", algo, steps=200, **settings), 400, quiet=True)
    weights = [
        marl.load(run, "last")._snapshot.nets["agent"].state_dict() for run in (whole, halves)
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("shared", [True, False])
def test_a_users_network_remembers_and_has_settings(tmp_path, shared):
    settings = {"network": Leaky, "leak": 0.9, "window": 4, "burn_in": 0, "share_weights": shared}
    settings |= {"lr": 0.02, "tau": 0.2, "batch_size": 32, "update_every": 8}
    run = train(tmp_path, "dqn", toys.Recall, 1500, {"length": 3}, **settings)
    assert marl.evaluate(run, 30)["mean_return"] == 1
    assert marl.load(run)._snapshot.nets["agent"].mlp.copies[0].leak == 0.9


def test_load_imports_no_network_but_export_does(tmp_path):
    (tmp_path / "wide_net.py").write_text(
        "from torch import nn\nfrom marl.learners import Network\n"
        "class Wide(Network):\n"
        "    def __init__(self, inputs, outputs, settings):\n"
        "        super().__init__(inputs, outputs, settings)\n"
        "        self.layer = nn.Linear(inputs, outputs)\n"
        "    def forward(self, x, state):\n"
        "        return self.layer(x), state\n"
    )
    own = {"agent.network": f"{tmp_path}/wide_net.py:Wide"}
    folder = str(train(tmp_path / "run", "maddpg", "marl/tag-v0", **own).folder)
    result = in_a_new_process(
        f"import marl\ntry: marl.load({folder!r})\nexcept marl.MarlError as error: print(error)\n"
        f"print(len(marl.export({folder!r})))"
    )
    assert "passing network=Wide\n2\n" in result.stdout, result.stderr


class Unfinished(OffPolicyLearner):
    policy_kind = "q"


class Kindless(OffPolicyLearner):
    def update(self, batch):
        pass


class Orphan(DQN):
    def __init__(self, setup):
        pass


class Flat(DQN):
    def explore(self, policy, inputs):
        return Decision(policy(inputs).argmax(-1))


class Unsummed(DQN):
    def td_loss(self, values, targets, weights):
        return (values - targets).square()


class Column(PPO):
    def value(self, batch):
        return super().value(batch)[..., None]


class Narrow(Leaky):
    def forward(self, x, state):
        return x[..., :1], state


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        (Unfinished, {}, r"Unfinished lacks a method: define update\(self, batch\)"),
        (Kindless, {}, "Kindless needs the attribute policy_kind"),
        (Orphan, {}, r"Orphan.__init__ must call super"),
        (Flat, {}, r"Flat.explore gave actions of shape \[2, 4\]: .* \[2, 4, 1\]"),
        (Unsummed, {}, "Unsummed.update gave value_loss of shape .* one number"),
        (Column, {"rollout_length": 64}, "Column.value gave values of shape"),
        ("dqn", {"network": Narrow}, r"Narrow.forward gave its output the shape \[2, 4, 1\]"),
        ("dqn", {"network": nn.Linear}, "should be a subclass of marl.learners.Network"),
        (HYSTERETIC, {"target": toys.Salary}, "Hysteretic needs discrete actions.*try maddpg"),
    ],
)
def test_a_mistake_is_refused_before_training(tmp_path, algo, settings, message):
    with pytest.raises(marl.MarlError, match=message) as caught:
        train(tmp_path / "run", algo, **settings)
    assert "\n" not in str(caught.value) and not (tmp_path / "run").exists()


def test_an_error_shows_the_users_own_traceback(tmp_path):
    class Divides(DQN):
        def update(self, batch):
            return 1 / 0

    with pytest.raises(marl.RunError) as caught:
        train(tmp_path, Divides)
    lines = str(caught.value).splitlines()
    assert "test_extending.py" in lines[1] and lines[-1] == "Divides raised this error"


def test_an_attribute_that_cannot_be_saved_is_reported(tmp_path):
    class Hoarder(DQN):
        def __init__(self, setup):
            super().__init__(setup)
            self.seen = set()

    with pytest.warns(UserWarning, match="Hoarder.seen is left out of checkpoints"):
        train(tmp_path, Hoarder)


def test_a_player_may_be_a_function_or_a_module_on_whole_batches(tmp_path):
    sizes = []

    def right(observations, masks):
        sizes.append(len(observations))
        return np.full(len(masks), 2)

    module = nn.Linear(14, 5)
    module.weight.data[:], module.bias.data[:] = 0, torch.eye(5)[2]
    run = train(tmp_path, {"adversary": "maddpg", "agent": right}, "marl/tag-v0")
    assert max(sizes) > 4  # the centralised critic replays it on whole minibatches
    fixed = marl.evaluate(run, 4)["returns"]
    assert marl.evaluate(run, 4, against=module)["returns"]["adversary_0"] == fixed["adversary_0"]
    with pytest.raises(marl.RunError, match="not legal"):
        marl.evaluate(run, 4, against=lambda observations: np.full(len(observations), 5))


def test_extras_are_stored_during_the_warm_up_too():
    class Stamped(DQN):
        def explore(self, policy, inputs):
            return super().explore(policy, inputs)._replace(extras={"one": inputs.acting * 1.0})

    with toys.looping(toys.Quiz, Stamped, steps=30) as loop:
        learner = loop.learners["agent"]
    assert learner.sampler.sample(50, 1, learner.rewards).extra("one").all()


def test_a_learner_brings_its_own_network(tmp_path):
    class Leaking(DQN):
        class Settings(DQN.Settings):
            network: str = Leaky

    run = train(tmp_path, Leaking, leak=0.25, window=4)
    assert marl.load(run)._snapshot.nets["agent"].mlp.copies[0].leak == 0.25


def test_a_policy_class_is_found_by_the_config_and_never_by_the_weights(tmp_path):
    run = train(tmp_path / "run", f"{EXAMPLES}/ensemble.py:Ensembles", members=2)
    lone = Path(shutil.copy(run.folder / "best.safetensors", tmp_path))
    assert b".py" not in lone.read_bytes().replace(b"toys.py", b"")
    with pytest.raises(marl.MarlError, match="passing policy=Ensemble"):
        marl.load(lone)
    found = marl.load(run)
    given = marl.load(lone, policy=type(found._snapshot.nets["agent"]))
    assert given.act({"agent_0": 1}) == found.act({"agent_0": 1})

    again = train(tmp_path / "again", {"agent": "dqn", "agent_1": run.folder})
    assert type(marl.load(again)._snapshot.nets["agent_1"]).__name__ == "Ensemble"


def test_an_ensemble_keeps_its_member_for_an_episode_and_trains_them_all():
    algo = f"{EXAMPLES}/ensemble.py:Ensembles"
    with toys.looping(toys.Quiz, algo, {"length": 4}, 800, gamma=0.1, **toys.BRISK) as loop:
        policy, members = Policy(loop.snapshot()), set()
    for _ in range(20):
        policy.reset()
        states = set()
        for cue in range(3):
            assert policy.act({"agent_0": cue}) == {"agent_0": cue}
            states.add(policy._controllers["agent"].state[0, 0].argmax())
        assert len(states) == 1
        members |= states
    assert members == {0, 1, 2}
