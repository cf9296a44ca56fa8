"""Users' own environments: every form of target, workers, and what goes wrong in them."""

import json
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import marl
import sloppy
import toys
from marl._utils.errors import EnvError, EnvWarning
from marl.adapters.batches import open_batch
from marl.adapters.probing import RandomPlay
from marl.adapters.spec import EnvSpec
from marl.config.check import check, explain
from marl.evaluation.episodes import EpisodeStats

TOYS = Path(toys.__file__)
EXAMPLES = TOYS.parents[1] / "scenarios" / "examples"
pytestmark = pytest.mark.usefixtures("no_curves")


def train(target, out, steps=80, algo=None, env_args=None, **settings):
    return marl.train(
        target, algo, env_args, toys.QUICK | settings, steps=steps, out=out, quiet=True
    )


@pytest.mark.parametrize(
    ("target", "algo", "agents"),
    [
        ("mpe/simple_speaker_listener_v4", "maddpg", ["speaker_0", "listener_0"]),
        ("mpe2.simple_push_v3:env", "dqn", ["adversary_0", "agent_0"]),
        ("classic/tictactoe", "dqn", ["player_1", "player_2"]),
        ("Pendulum-v1", "sac", ["agent_0"]),
        (f"{TOYS}:Salary", "masac", ["agent_0", "agent_1"]),
    ],
)
def test_targets(tmp_path, target, algo, agents):
    run = train(target, tmp_path, workers=0)
    assert json.loads((tmp_path / "config.json").read_text())["algo"] == algo
    assert list(marl.evaluate(run.folder, 2)["returns"]) == agents


def test_agents_are_discovered_without_possible_agents(tmp_path):
    class Unlisted(toys.Quiz):
        def __init__(self):
            super().__init__()
            del self.possible_agents

    assert list(marl.evaluate(train(Unlisted, tmp_path), 2)["returns"]) == ["agent_0", "agent_1"]


def test_ids_with_no_lasting_name(tmp_path):
    class Faceless(toys.Quiz):
        def __init__(self):
            self.names = object(), object()
            super().__init__()

    env = Faceless()
    actions = marl.load(train(Faceless, tmp_path)).act(*env.reset())
    assert list(actions) == env.agents


def test_arguments_keep_their_types_and_spaces_their_meaning(tmp_path):
    given = {"a": (1, [2]), "b": {3: Path("x")}, "c": np.int64(4), "d": np.ones(2, np.float32)}

    class Fussy(toys.Quiz):
        sees = toys.spaces.MultiBinary([3])

        def __init__(self, **arguments):
            super().__init__()
            assert repr(arguments) == repr(given | {"c": 4})
            arguments["a"][1].clear()  # which no other copy may notice

        def see(self, agent):
            return np.ones(3)

    run = train(Fussy, tmp_path, env_args=given)
    assert marl.evaluate(run.folder, 2, env=Fussy)["episodes"] == 2


def test_arguments_that_do_not_fit_are_bad_input():
    for args, words in ({}, "missing.*'script'"), ({"script": [], "size": 1}, "'size'"):
        with pytest.raises(marl.MarlError, match=words):
            open_batch(EnvSpec.of(sloppy.Scripted, args), 1)


def test_one_instance_is_not_a_factory(tmp_path):
    env = toys.Quiz()
    with pytest.raises(marl.MarlError, match="same environment twice"):
        train(lambda: env, tmp_path)


def test_nothing_is_closed_while_other_copies_are_in_use(tmp_path):
    class Quitter(toys.Quiz):
        quits = 0  # as pygame.quit() would, closing one breaks all that exist

        def __init__(self):
            super().__init__()
            self.born = Quitter.quits

        def step(self, actions):
            assert self.born == Quitter.quits
            return super().step(actions)

        def close(self):
            Quitter.quits += 1

    assert marl.evaluate(train(Quitter, tmp_path), 2)["episodes"] == 2


def test_long_episodes_cut_an_evaluation_short(tmp_path):
    run = train(
        toys.Quiz, tmp_path, env_args={"length": 30}, eval_episodes=100, eval_step_budget=200
    )
    assert run.metrics[-1]["eval_episodes"] == 8


def test_an_endless_environment_trains_and_evaluates(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.adapters.probing.PROBE_STEPS", 100)
    monkeypatch.setattr("marl.adapters.probing.LONGEST_EPISODE", 200)
    run = train(toys.Salary, tmp_path, env_args={"length": 10**12}, eval_episodes=1)
    assert marl.evaluate(run, 1)["returns"]["agent_0"] == 1000


@pytest.mark.usefixtures("uncompared_workers")
@pytest.mark.parametrize("name", ["TurnChaos", "Everything"])
def test_workers_give_the_same_steps(name):
    env_spec = EnvSpec.of(f"{TOYS}:{name}", {})
    with open_batch(env_spec, 5) as alone, open_batch(env_spec, 5, workers=2) as divided:
        assert len(divided.shards) == 2
        play, tallies = RandomPlay(alone), [EpisodeStats(alone, 4), EpisodeStats(divided, 4)]
        steps = [batch.reset(3) for batch in (alone, divided)]
        for _ in range(30):
            np.testing.assert_equal(*(vars(t.add(s)) for t, s in zip(tallies, steps, strict=True)))
            actions = play()
            steps = [batch.step(actions) for batch in (alone, divided)]


def test_leaving_out_pettingzoos_checks_changes_no_step():
    with open_batch(EnvSpec.of("mpe/simple_tag-v4", {}), 1) as batch:
        env, play, step = batch.env_spec.make(), RandomPlay(batch), batch.reset(0)
        env.reset(seed=int(np.random.default_rng([0, 0]).integers(2**31)))
        while env.agents:
            actions = play()
            moves = np.concatenate([rows.ravel() for rows in actions.values()]).astype(int).tolist()
            step, theirs = (
                batch.step(actions),
                env.step(dict(zip(batch.agents, moves, strict=True))),
            )
            np.testing.assert_equal(step.observations["agent"][0, 0], theirs[0]["agent_0"])
            np.testing.assert_allclose(step.rewards[0], list(theirs[1].values()), 1e-6)
        assert step.truncated.all()


@pytest.mark.usefixtures("uncompared_workers")
def test_workers_change_no_result(tmp_path):
    runs = [train(toys.ParallelChaos, tmp_path / str(n), 200, "dqn", workers=n) for n in (0, 2)]
    np.testing.assert_equal(*(load_file(run.folder / "last.safetensors") for run in runs))
    assert runs[0].metrics[-1]["updates"] > 10


def test_an_error_in_a_worker_shows_the_users_traceback_and_leaves_no_process():
    before = set(psutil.Process().children())
    env_spec = EnvSpec.of(f"{TOYS}:Faulty", {"fault": "raise"})
    with pytest.raises(EnvError) as caught, open_batch(env_spec, 2, workers=1) as batch:
        batch.reset(0)
        for _ in range(5):
            batch.step(RandomPlay(batch)())
    for part in ('toys.py", line', "the user's own mistake", "step 3", "agent_1"):
        assert part in str(caught.value)
    assert "copies.py" not in str(caught.value)
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize(
    ("fault", "trainable", "words"),
    [
        ("nan", False, "step 3 of an episode: the observation of agent_1 is NaN"),
        ("reward", False, "step 3 of an episode: the reward of agent_1 is NaN"),
        ("shape", False, "agent_1 does not fit (its shape is (3,), not (2,))"),
        ("stranger", False, "a reward for the unknown agent 'ghost'"),
        ("stuck", False, "agent_1 must move but has no legal move"),
        ("raise", False, "the user's own mistake"),
        ("graph", False, "Graph spaces are not supported"),
        ("unseeded", True, "unseeded randomness"),
        ("stray", True, "stray past"),
        ("team reward", False, "each as a dict by agent"),
        ("lingers", False, "agent_1 is in env.agents, but gets no action: it has ended"),
        ("flat teams", False, '[["a", "b"], ["c"]]'),
        ("unseen end", True, "no final observation"),
        ("worded stat", True, "the stat 'cause' is left out"),
        ("shared stats", True, 'infos[agent]["stats"]'),
        ("channels first", True, "not [3, 8, 8]"),
        (None, True, "render_mode"),
    ],
)
def test_check_explains(fault, trainable, words, monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    report = check(f"{TOYS}:Faulty", env_args={"fault": fault})
    assert report["trainable"] == trainable
    assert words in report["problems"][0]
    assert ("marl train" in explain(report)) == trainable


def test_a_picture_of_floats_is_scaled():
    with open_batch(EnvSpec.of(f"{TOYS}:Faulty", {"fault": "floats"}), 1, render=True) as batch:
        assert batch.frame().tolist() == [[[0, 127, 255]]]


def test_stray_observations_warn_and_train(tmp_path):
    with pytest.warns(EnvWarning) as heard:
        assert train(toys.Faulty, tmp_path, env_args={"fault": "stray"}).metrics
    assert len({str(warning.message) for warning in heard}) == 1


@pytest.mark.parametrize(
    ("name", "key", "least"),
    [
        ("meeting", "stats/met", 1),
        ("race_to_ten", "win_rate", 0.5),
        ("thermostat", "mean_return", -3),
    ],
)
def test_the_worked_examples_learn_and_can_be_filmed(tmp_path, name, key, least, monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    assert check(str(EXAMPLES / f"{name}.py"))["problems"] == []
    settings = {"update_every": 4, "evaluations": 2, "video_every": 2, "eval_episodes": 20}
    run = marl.train(
        EXAMPLES / f"{name}.py", settings=settings, steps=3000, out=tmp_path, quiet=True
    )
    assert run.metrics[-1][key] >= least
    assert list(tmp_path.glob("videos/*.mp4"))


def test_against_rotates_the_seats_and_a_draw_is_no_win(tmp_path):
    class Unfair(toys.Quiz):
        def pay(self, agent, actions):
            return float(agent == "agent_0" and self.cue > 0)

    result = marl.evaluate(train(Unfair, tmp_path), 400, "random")
    assert (result["win_rate"], result["loss_rate"]) == pytest.approx((1 / 3, 1 / 3), abs=0.05)
    assert result["returns"]["agent_1"] == 0


def test_a_users_bot_is_held_to_the_rules(tmp_path):
    (tmp_path / "bots.py").write_text(
        "def cheat(observation):\n    return (observation + 1) % 3\n"
        "def fair(observation, info, agent):\n    return info['action_mask'].argmax()\n"
    )
    run = train(toys.Forbidden, tmp_path / "run")
    assert "win_rate" in marl.evaluate(run, 4, f"{tmp_path}/bots.py:fair")
    with pytest.raises(EnvError, match="not legal"):
        marl.evaluate(run, 4, f"{tmp_path}/bots.py:cheat")


def test_a_replay_that_would_not_fit_is_shrunk_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.config.sizes.REPLAY_BYTES", 1_000_000)
    with toys.looping(toys.Everything) as loop:
        assert 400 < loop.replay.capacity < 500
    with pytest.raises(marl.MarlError, match=r"replay_size=1,000,000,000 needs 2,0\d\d.\d GB"):
        train(toys.Everything, tmp_path / "run", replay_size=10**9)
    assert not (tmp_path / "run").exists()


def test_act_refuses_what_it_cannot_use(tmp_path):
    policy = marl.load(train(toys.Quiz, tmp_path))
    refusals = {"unknown agent": {"agent_9": 0}, "shape": {"agent_0": [0, 1]}, "act takes": 0}
    for words, observations in refusals.items():
        with pytest.raises(marl.MarlError, match=words):
            policy.act(observations)


def test_ids_that_are_made_at_run_time_take_seats_in_turn(tmp_path):
    run = train(sloppy.Traffic, tmp_path, 600, "dqn", **toys.BRISK)
    assert list(marl.evaluate(run, 2)["returns"]) == [f"car#{seat}" for seat in range(6)]
    env, policy, earned = sloppy.Traffic(), marl.load(run), []
    env.issued = 7000
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, rewards, *_ = env.step(policy.act({a: observations[a] for a in env.agents}))
        earned += rewards.values()
    assert sum(earned) == env.moves > 12


def test_more_agents_than_seats_are_refused():
    def crowded():
        env = sloppy.Traffic()
        env.metadata["max_agents"] = 2
        return env

    with pytest.raises(EnvError, match="max_agents"):
        open_batch(EnvSpec.of(crowded, {}), 1)


@pytest.mark.parametrize("shared", [False, True])
def test_rllibs_layout_with_turns(shared):
    with open_batch(EnvSpec.of(sloppy.MultiAgentEnv, {"shared": shared}), 1) as batch:
        assert batch.agents == ["0", "1"] and batch.reset(0).acting.tolist() == [[True, False]]
        assert batch.step({"agent": np.array([2, 0])}).acting.tolist() == [[False, True]]
        step = batch.step({"agent": np.array([0, 1])})
        assert step.rewards.tolist() == [[2, 1]] and step.terminated.all() and step.done.all()


def test_a_simulator_that_starts_once_in_a_process_plays_several_worlds():
    with pytest.warns(EnvWarning, match="process of its own"):
        batch = open_batch(EnvSpec.of(sloppy.Engine, {}), 2, render=True)
    with batch:
        assert batch.reset(0).acting.all() and batch.frame().ndim == 3


def test_large_images_and_far_actions_are_the_same_in_act_and_in_onnx(tmp_path):
    class Eye(toys.Quiz):
        sees = toys.spaces.Box(0, 255, (100, 150, 3), np.uint8)
        does = toys.spaces.Box(-np.inf, np.inf, (1,))

        def see(self, agent):
            return np.full(self.sees.shape, self.cue, np.uint8)

        def pay(self, agent, actions):
            return -abs(actions[agent][0] - 500)

    run = train(Eye, tmp_path, 60, "ddpg")
    settings, policy = (
        json.loads((tmp_path / "config.json").read_text())["settings"],
        marl.load(run),
    )
    assert (settings["image_size"], settings["action_scale"]) == (48, 100)
    assert policy._step.observations["agent"].shape[-1] == 50 * 50 * 3
    assert marl.evaluate(run, 2)["episodes"] == 2
    pytest.importorskip("onnxscript")
    from graphs import assert_agrees

    assert_agrees(*marl.export(run), policy, *policy._snapshot.groups, episodes=1)


class Undrawn(toys.Quiz):
    """Like PettingZoo's pistonball, it draws what the agents see only if it has a render mode."""

    sees = toys.spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.frames = render_mode, 0

    def see(self, agent):
        self.frames += bool(self.render_mode)
        return np.full(self.sees.shape, self.frames % 256, np.uint8)


def test_images_that_move_only_with_a_render_mode_get_one():
    with pytest.warns(EnvWarning, match="change only with render_mode"):
        batch = open_batch(EnvSpec.of(Undrawn, {}), 2)
    with batch:
        first = batch.reset(0).observations["agent"].copy()
        assert (batch.step(RandomPlay(batch)()).observations["agent"] != first).all()


def test_images_that_never_move_get_no_render_mode():
    class Still(Undrawn):
        def see(self, agent):
            return np.zeros(self.sees.shape, np.uint8)

    with open_batch(EnvSpec.of(Still, {}), 1) as batch:
        assert batch.shards[0].env.render_mode is None
