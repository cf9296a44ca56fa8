"""Settings and learners work in any combination."""

import pytest
from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st

import toys

flag = st.booleans()
COMMON = {
    "share_weights": flag,
    "layer_norm": flag,
    "window": st.just(3),
    "burn_in": st.integers(0, 2),
    "frame_stack": st.integers(1, 2),
    "action_repeat": st.integers(1, 2),
    "optimizer": st.sampled_from(["adam", "rmsprop", "soap"]),
    "grad_clip": st.sampled_from([None, 1.0]),
    "max_episode_steps": st.sampled_from([None, 5]),
}
OFF_POLICY = {
    "replay_size": st.sampled_from([48, 1000]),
    "prioritized": flag,
    "n_step": st.integers(1, 4),
    "target_every": st.integers(1, 2),
    "loss": st.sampled_from(["squared", "huber"]),
    "practice_steps": st.sampled_from([0, 70]),
}
CENTRAL = {"critic": st.sampled_from(["joint", "pooled", "factored"])}
ON_POLICY = {"rollout_length": st.integers(2, 5), "epochs": st.integers(1, 2)}
OWN = {
    "dqn": OFF_POLICY | {"double": flag, "dueling": flag},
    "qmix": OFF_POLICY | {"double": flag},
    "td3": OFF_POLICY | {"ou_theta": st.just(0.15)},
    "maddpg": OFF_POLICY | CENTRAL | {"gumbel": flag},
    "matd3": OFF_POLICY,
    "masac": OFF_POLICY | CENTRAL,
    "mappo": ON_POLICY | CENTRAL | {"magnet": st.sampled_from([0, 0.5])},
}
MEMORIES = st.sampled_from([{}, {"legacy_lstm": True}, {"rnn": "gru"}])


@pytest.mark.filterwarnings("ignore:the setting")
@pytest.mark.parametrize("algo", OWN)
@limited(max_examples=12)
@given(st.data())
def test_the_refinements_combine(algo, data):
    tasks = [toys.TurnChaos, toys.ParallelChaos, "marl/foraging-v0"]
    tasks += ["marl/tag-v0"] * (algo != "qmix") + [toys.Everything] * (algo not in ("dqn", "qmix"))
    task = data.draw(st.sampled_from(tasks))
    settings = data.draw(st.fixed_dictionaries(COMMON | OWN[algo])) | data.draw(MEMORIES)
    with toys.looping(task, algo, {}, 130, **settings) as loop:
        for learner in loop.learners.values():
            assert learner.updates > 0
            assert all(p.isfinite().all() for p in learner.policy.parameters())


@pytest.mark.parametrize("rival", ["ppo", "sac", "qmix", "scripted"])
@pytest.mark.parametrize("algo", ["maddpg", "mappo", "masac"])
def test_any_learner_can_face_any_other(algo, rival):
    request = {"hidden": [8], "num_envs": 4, "warmup_steps": 8, "rnn": "gru", "window": 3}
    with toys.looping("marl/tag-v0", {"adversary": algo, "agent": rival}, {}, 300, request) as loop:
        assert all(learner.updates for learner in loop.learners.values())
