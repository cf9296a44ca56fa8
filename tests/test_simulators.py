"""Batched simulators: Gymnasium's VectorEnv, VMAS, and users' own Batch and Game."""

import pickle
import runpy
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, NormalizeObservation
from pettingzoo.test import api_test, parallel_api_test
from safetensors.numpy import load_file

import marl
import marl_envs
import toys
from marl._utils.errors import EnvError, EnvWarning
from marl.adapters.batches import open_batch, probe_env
from marl.adapters.probing import RandomPlay
from marl.adapters.spec import EnvSpec
from marl.config.check import check
from marl.training.loop import Loop

EXAMPLES = Path(__file__).parents[1] / "scenarios" / "examples"
pytestmark = pytest.mark.usefixtures("no_curves")


class Count(gymnasium.Env):
    """Shows the steps so far, and pays ten times that plus the action.

    Action 1 ends it, and a time limit of three steps cuts it. Action 2 is masked.
    """

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        self.t += 1
        info = {"action_mask": np.int8([1, 1, 0]), "stats": {"steps": self.t}, "cost": self.t}
        return np.float32([self.t]), 10 * self.t + action, action == 1, self.t == 3, info


class VmasCount:
    """The same rules behind VMAS's interface, for two agents, of whom the first decides."""

    agents = [SimpleNamespace(name="agent_0"), SimpleNamespace(name="agent_1")]  # noqa: RUF012
    observation_space = spaces.Tuple([Count.observation_space] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, seed=None):
        self.t = torch.zeros(self.num_envs)
        return self.reset_at(0)

    def reset_at(self, index):
        self.t[index] = 0
        return [self.t[:, None].clone()] * 2

    def step(self, actions):
        self.t += 1
        rewards, infos = [10 * self.t + actions[0]] * 2, [{"cost": self.t.clone()}] * 2
        return [self.t[:, None].clone()] * 2, rewards, actions[0] == 1, self.t == 3, infos


class TorchCount(marl_envs.Batch):
    """The same rules as a Batch of tensors."""

    def __init__(self, num_envs):
        self.worlds, self.t = num_envs, torch.zeros(num_envs)
        self.seat({"agent_0": (Count.observation_space, spaces.Discrete(2))})

    def reset(self, seed=None):
        self.now.done[:] = True
        return self.step({"agent": torch.zeros(self.worlds, 1)})

    def step(self, actions):
        now, action = self.now, actions["agent"]
        now.first = torch.as_tensor(now.done).clone()
        self.t = torch.where(now.first, 0, self.t + 1)
        t = self.t[:, None]
        now.observations["agent"], now.rewards = t[..., None], (10 * t + action) * (t > 0)
        now.terminated, now.truncated = action.eq(1) & (t > 0), t == 3
        now.acting = ~(now.terminated | now.truncated)
        now.done, now.info = ~now.acting[:, 0], {"cost": t}
        return now


class Inseparable(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        if options:
            raise ValueError("it cannot reset just some worlds")
        return super().reset(seed=seed)


def vector(mode, wrapper=lambda env: env, env=Count):
    return lambda num_envs: wrapper(SyncVectorEnv([env] * num_envs, autoreset_mode=mode))


VECTORS = [
    *map(vector, AutoresetMode),
    *(vector(mode, DictInfoToList) for mode in AutoresetMode),
    *(vector(mode, Inseparable) for mode in ("NextStep", "SameStep")),
]


@pytest.mark.parametrize("cutting", [False, True])
@pytest.mark.parametrize("factory", [*VECTORS, VmasCount, TorchCount])
def test_every_transition_is_the_simulators_own(factory, cutting):
    with open_batch(EnvSpec.of(factory, {}), 5) as batch:
        assert batch.snapshot() is None and not batch.has_bot
        play, step, episodes = RandomPlay(batch), batch.reset(0), 0
        moves = [[] for _ in range(5)]
        for _ in range(60):
            actions, starting = play(), step.done.copy()
            for world in np.flatnonzero(step.acting[:, 0]):
                moves[world].append(int(actions["agent"][world, 0, 0]))
            step = batch.step(actions)
            assert step.first[starting].all()
            for world, made in enumerate(moves):
                if step.first[world]:
                    assert starting[world] or not made
                    made.clear()
                if not (step.acting[world, 0] or step.done[world]):  # it waits for the others
                    assert step.rewards[world, 0] == 0
                    continue
                assert 2 not in made and step.observations["agent"][world, 0, 0] == len(made)
                assert step.rewards[world, 0] == 10 * len(made) + sum(made[-1:])
                assert step.info["cost"][world, 0] == len(made)
                assert step.terminated[world, 0] == (made[-1:] == [1])
                assert step.truncated[world, 0] == (made == [0, 0, 0])
                if step.done[world] and step.stats:
                    assert step.stats["steps"][world, 0] == len(made)
            episodes += step.done.sum()
            if cutting:
                step.cut(step.acting[:, 0] & (step.observations["agent"][:, 0, 0] == 2))
        assert episodes > 30


def cartpoles(num_envs, mode="sync", normalised=False):
    env = gymnasium.make_vec("CartPole-v1", num_envs, mode)
    return NormalizeObservation(env) if normalised else env


@pytest.mark.parametrize("args", [{"mode": "vector_entry_point"}, {"normalised": True}])
def test_a_limit_on_steps_loses_no_episode_where_one_world_cannot_be_reset(args):
    with open_batch(EnvSpec.of(cartpoles, args), 3) as batch:
        play, returns, ended = RandomPlay(batch), np.zeros(3), []
        batch.reset(0)
        for _ in range(150):
            step = batch.step(play())
            returns = np.where(step.first, 0, returns + step.rewards[:, 0])
            step.cut(step.acting[:, 0] & (returns == 15))
            assert (
                not step.failed.any() and (step.terminated[:, 0] | (returns == 15))[step.done].all()
            )
            ended += returns[step.done].tolist()
    assert len(ended) > 12 and 7 < min(ended) < max(ended) == 15


def test_different_seeds_share_no_start():
    with open_batch(EnvSpec.of(cartpoles, {}), 8) as batch:
        seeds = 0, 1, 1 << 32, (1 << 62) + 1
        starts = np.concatenate([batch.reset(seed).observations["agent"].copy() for seed in seeds])
        assert len(np.unique(starts, axis=0)) == 32
        np.testing.assert_equal(batch.reset(0).observations["agent"], starts[:8])


@pytest.mark.parametrize("factory", [VmasCount, TorchCount])
def test_a_simulator_gets_unrelated_seeds_that_fit_in_32_bits(factory):
    given = []

    class Listening(factory):
        def reset(self, seed=None):
            given.append(seed)
            return super().reset(seed)

    with open_batch(EnvSpec.of(Listening, {}), 2) as batch:
        batch.reset(0), batch.reset(1), batch.reset(1 << 62)
    assert np.diff(sorted(given[-3:])).min() > 1000 and max(given) < 2**32


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_env_may_have_a_tuple_of_masks(mode, where):
    mask = np.int8([0, 1]), np.int8([1, 0, 1])

    class Branching(gymnasium.Env):
        action_space, observation_space = spaces.MultiDiscrete([2, 3]), spaces.Discrete(2)
        if where == "observation":
            masks = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
            observation_space = spaces.Dict(observation=observation_space, action_mask=masks)

        def reset(self, seed=None, options=None):
            if where == "info":
                return 0, {"action_mask": mask}
            return {"observation": 0, "action_mask": mask}, {}

        def step(self, action):
            assert action[0] == 1 != action[1]
            seen, info = self.reset()
            return seen, 0.0, action[1] == 2, False, info

    with open_batch(EnvSpec.of(vector(mode, env=Branching), {}), 2) as batch:
        play, step = RandomPlay(batch), batch.reset(0)
        for _ in range(10):
            assert (step.masks["agent"] == np.concatenate(mask)).all()
            step = batch.step(play())


def test_a_vector_env_is_refused_for_a_misnamed_mask_but_not_for_a_flag():
    def reporting(**info):
        class Reporting(Count):
            def reset(self, seed=None, options=None):
                return super().reset()[0], info

            def step(self, action):
                return *super().step(action)[:4], info

        return EnvSpec.of(vector("NextStep", env=Reporting), {})

    with open_batch(reporting(invalid_action=False), 3) as batch:
        assert batch.reset(0).masks["agent"].all()
    with pytest.raises(EnvError, match="looks like a mask"):
        open_batch(reporting(legal_moves=[0, 2]), 3)


def test_a_vector_env_must_say_when_it_resets_and_keep_its_copies_apart():
    def silent(num_envs):
        env = cartpoles(num_envs, "vector_entry_point")
        env.metadata = {}
        return env

    class Shared(Count):
        t = property(lambda _: Shared.count, lambda _, t: setattr(Shared, "count", t))

    for factory, words in (silent, "autoreset_mode"), (vector("NextStep", env=Shared), "share"):
        with pytest.raises(EnvError, match=words):
            open_batch(EnvSpec.of(factory, {}), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="processes start slowly elsewhere")
@pytest.mark.filterwarnings("ignore")
def test_a_ctrl_c_that_reaches_an_async_vector_env_leaves_the_run_whole():
    class Interrupted(Count):
        def step(self, action):
            if action == 2:
                raise KeyboardInterrupt
            return super().step(action)

    env_spec = EnvSpec.of(lambda num_envs: AsyncVectorEnv([Interrupted] * num_envs), {})
    with open_batch(env_spec, 1) as batch:
        facts = probe_env(batch)
        assert facts.process_per_world and not batch.vectorized and not facts.workers(8, 8)
        with pytest.raises(EnvError, match="interrupted"):  # after which a run is saved
            batch.step({"agent": np.array([2])})


def test_a_simulator_of_a_fixed_size_is_refused():
    with pytest.raises(marl.MarlError, match="num_envs parameter"):
        open_batch(EnvSpec.of(lambda: SyncVectorEnv([Count] * 3), {}), 1)


def test_a_failed_simulator_is_rebuilt_whole():
    class Brittle(TorchCount):
        def step(self, actions):
            assert self.worlds == 1 or self.t.max() < 1, "the user's own mistake"
            return super().step(actions)

    waiting = {"agent": np.zeros(2)}
    with open_batch(EnvSpec.of(Brittle, {}).for_run({"max_failures": 1}), 2) as batch:
        batch.reset(0), batch.step(waiting)
        with pytest.warns(EnvWarning):
            assert batch.step(waiting).failed.all()
        assert batch.step(waiting).first.all()
        with pytest.raises(EnvError, match="own mistake"):
            batch.step(waiting), batch.step(waiting)


def test_a_batch_that_ignores_a_cut_is_refused():
    class Deaf(TorchCount):
        def step(self, actions):
            self.now.done = self.t == self.t.max() if not hasattr(self, "begun") else self.t < 0
            self.begun = True
            return super().step(actions)

    with pytest.raises(EnvError, match=r"now\.done"), open_batch(EnvSpec.of(Deaf, {}), 1) as batch:
        batch.reset(0).cut(np.array([True]))
        batch.step({"agent": np.zeros(1)})


def test_vmas_itself_truncates_and_keeps_its_own_random_numbers():
    pytest.importorskip("vmas")
    arguments = {"scenario": "navigation", "n_agents": 2, "max_steps": 2}
    env_spec = EnvSpec.of("vmas:make_env", arguments)

    def second_start(interrupted):
        with open_batch(env_spec, 3) as batch, open_batch(env_spec, 1) as other:
            play, _ = RandomPlay(batch), batch.reset(0)
            batch.step(play()).cut(np.array([True, False, False]))
            if interrupted:
                other.reset(5)
            step = batch.step(play())
            assert step.truncated.all(1).tolist() == [False, True, True] and step.first[0]
            return step.observations["agent"]

    np.testing.assert_equal(second_start(True), second_start(False))


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "meeting_compiled.py")))


def test_the_compiled_example_plays_as_the_plain_one_does(example):
    plain = runpy.run_path(str(EXAMPLES / "meeting.py"))["Meeting"]()
    compiled, rng = example.Meeting.parallel_env(), np.random.default_rng(0)
    for seed in range(20):
        plain.reset(), compiled.reset(seed)
        plain.places = compiled.game.arrays["places"][0].copy()
        while plain.agents:
            moves = {agent: int(rng.integers(3)) for agent in plain.agents}
            theirs = plain.step({agent: move - 1 for agent, move in moves.items()})
            ours = compiled.step(moves)
            assert ours[0] == theirs[0] and ours[2] == theirs[2]
            assert ours[1] == pytest.approx(theirs[1]) and compiled.agents == plain.agents


@pytest.mark.filterwarnings("ignore")
def test_a_users_game_has_pettingzoo_forms_and_a_window(example, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    parallel_api_test(example.Meeting.parallel_env(cells=8), 50)
    api_test(example.Meeting.aec_env(), 50)
    env = example.Meeting.parallel_env(render_mode="human")
    env.reset(), env.render()
    import pygame

    assert pygame.display.get_surface().get_size() == (480, 40)
    env.close()


def test_a_users_game_is_saved_exactly_or_check_says_why_not(example, monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    assert check(example.Meeting)["problems"] == []

    class Leaky(example.Meeting):
        rounds = 0

        def advance(self, worlds):
            super().advance(worlds)
            self.rounds += 1
            self.now.rewards[worlds] += self.rounds

    assert "self.arrays" in check(Leaky)["problems"][0]


def test_a_users_game_resumes_exactly(example, tmp_path, monkeypatch):
    def train(name):
        settings = toys.QUICK | {"max_episode_steps": 3}
        return marl.train(example.Meeting, "dqn", None, settings, 0, 300, out=tmp_path / name)

    def interrupted(loop, progress, advance=Loop.advance):
        advance(loop, progress)
        if loop.steps > 100:
            signal.raise_signal(signal.SIGINT)

    whole = train("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "advance", interrupted)
        train("broken")
    resumed = marl.resume(tmp_path / "broken", env=example.Meeting)
    one, other = (load_file(run.folder / "last.safetensors") for run in (whole, resumed))
    np.testing.assert_equal(one, other)


def test_a_users_game_offers_its_bot(example):
    with open_batch(EnvSpec.of(example.Meeting, {}), 50) as batch:
        step, met = batch.reset(0), np.zeros(50, bool)
        for _ in range(6):
            rows = step.observations["walker"].reshape(100, -1)
            step = batch.step({"walker": batch.bot("walker", np.tile([0, 1], 50), rows, None)})
            met |= step.terminated[:, 0]
        assert batch.has_bot and met.all()


@pytest.mark.parametrize(("algo", "mode"), [("dqn", "SameStep"), ("ppo", "Disabled")])
def test_worlds_that_wait_for_a_restart_learn(algo, mode, tmp_path):
    settings = {"num_envs": 8, "evaluations": 1, "eval_episodes": 4, "gamma": 0.5}
    run = marl.train(vector(mode), algo, None, settings, steps=1500, out=tmp_path, quiet=True)
    assert run.metrics[-1]["mean_return"] >= 60  # it stays for all three steps


@pytest.mark.parametrize("env_id", ["marl/spread-v0", "marl/flappy-v0"])
def test_supersuit_wraps_built_in_environments(env_id):
    supersuit = pytest.importorskip("supersuit")
    for wrap in supersuit.black_death_v3, lambda env: supersuit.frame_skip_v0(env, (1, 3)):
        env = wrap(pettingzoo.make("parallel", env_id))
        env.reset(seed=0)
        for _ in range(200):
            if env.agents:
                env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        assert not env.agents


def test_pickled_copies_finish_their_episode_alike_and_then_differ():
    supersuit = pytest.importorskip("supersuit")
    env = pettingzoo.make("parallel", "marl/spread-v0")
    env.reset(seed=0)
    copy, moves = (
        pickle.loads(pickle.dumps(env)),
        {a: env.action_space(a).sample() for a in env.agents},
    )
    np.testing.assert_equal(copy.step(moves), env.step(moves))
    worlds = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), 3)
    assert len(np.unique(worlds.reset()[0], axis=0)) == 9


def test_a_wrapper_that_resizes_observations_drops_their_entities():
    supersuit = pytest.importorskip("supersuit")

    def stacked():
        env = pettingzoo.make("parallel", "marl/spread-v0")
        env.metadata["entities"] = [{"size": 18}]
        return supersuit.frame_stack_v1(env, 2)

    with pytest.warns(EnvWarning, match="wrapper"), open_batch(EnvSpec.of(stacked, {}), 1) as batch:
        assert batch.groups[0].layout == ()
