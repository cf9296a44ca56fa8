"""Exported files act as `policy.act` does."""

import numpy as np
import onnxruntime
import pettingzoo
import pytest

import formats
import marl
import toys
from graphs import assert_agrees


def exported(tmp_path, target, algo, env_args=None, greedy=None, **settings):
    with toys.looping(target, algo, env_args, 200, **settings) as loop:
        loop.snapshot().save(tmp_path / "policy.safetensors")
    (path,) = marl.export(tmp_path / "policy.safetensors", greedy=greedy)
    policy = marl.load(tmp_path / "policy.safetensors", greedy=greedy)
    if "afterstates" not in (env_args or {}):
        assert_agrees(path, policy, *loop.batch.groups)
    return onnxruntime.InferenceSession(path), policy


def test_normalisation_and_limits_are_inside(tmp_path):
    session, policy = exported(tmp_path, "Pendulum-v1", "ddpg", lr=0.05)
    seen = np.random.default_rng(0).normal(0, 2, (5, 1, 1, 3)).astype(np.float32)
    expected = [[policy.act({"agent_0": row[0, 0]})["agent_0"]] for row in seen]
    assert session.run(None, {"observations": seen})[0] == pytest.approx(
        np.array(expected), abs=1e-4
    )


def test_masks_are_inside(tmp_path):
    session, _ = exported(tmp_path, toys.Forbidden, "dqn", dueling=True, share_weights=False)
    masks = np.eye(3, dtype=bool)[[[0, 1], [2, 0], [1, 1]]]
    (actions,) = session.run(
        None, {"observations": np.zeros((3, 2, 1, 3), np.float32), "masks": masks}
    )
    assert actions[..., 0].tolist() == [[0, 1], [2, 0], [1, 1]]


def test_images_memory_and_mixed_actions_of_an_actor_that_samples(tmp_path):
    memory = {"frame_stack": 2, "action_repeat": 2}
    session, _ = exported(tmp_path, toys.Everything, "maddpg", greedy=False, **memory)
    assert [output.name for output in session.get_outputs()] == ["actions", "probabilities"]


def test_a_stored_policy_with_a_window(tmp_path):
    run = formats.FIXTURES / "format-1/recurrent"
    (path,), policy = marl.export(run, out=tmp_path), marl.load(run)
    assert_agrees(path, policy, *policy._snapshot.groups)


def test_each_snapshot_has_its_own_file_and_none_lands_in_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("marl.policies.export._write", lambda net, path: path.touch())
    run = marl.train("marl/spread-v0", settings=toys.QUICK, steps=8, out="run", quiet=True)
    paths = [*marl.export(run), *marl.export(run, "last"), *marl.export("marl/spread-v0")]
    names = "run/agent.onnx", "run/agent.last.onnx", "agent.spread-v0.onnx"
    assert [path.resolve() for path in paths] == [tmp_path / name for name in names]


def test_afterstates(tmp_path):
    session, policy = exported(
        tmp_path, "marl/settlers-v0", None, {"afterstates": True}, eval_max_episode_steps=5
    )
    env = pettingzoo.make("aec", "marl/settlers-v0", afterstates=True)
    env.reset(seed=0)
    for agent in env.agent_iter(20):
        seen, info = env.observe(agent), env.infos[agent]
        (row,) = session.run(None, {"afterstates": info["afterstates"]})
        values = policy.values({agent: seen}, {agent: info})[agent]
        assert values[np.flatnonzero(seen["action_mask"])[row]] == pytest.approx(
            values.max(), abs=1e-5
        )
        env.step(values.argmax())


def test_a_stochastic_recurrent_set_policy_and_no_local_paths(tmp_path):
    session, _ = exported(tmp_path, "marl/foraging-v0", "ppo", rnn="gru")
    assert [x.name for x in session.get_outputs()] == ["actions", "probabilities", "next_state"]
    seen = np.ones((2000, 2, 1, 12), np.float32)
    masks = np.broadcast_to(np.arange(6) != 2, (2000, 2, 6))
    state = np.zeros((2000, 2, 16), np.float32)
    actions, chances, _ = session.run(None, {"observations": seen, "masks": masks, "state": state})
    assert np.bincount(actions[:, 0, 0]) / 2000 == pytest.approx(chances[0, 0], abs=0.04)
    assert b".py" not in next(tmp_path.glob("*.onnx")).read_bytes()
