"""Compares the kitchen and the battle, step by step, with the originals in jaxmarl 0.2.0.

    python -m venv .venv-peers/jaxmarl
    .venv-peers/jaxmarl/bin/pip install -r benchmarks/originals.txt
    .venv-peers/jaxmarl/bin/python benchmarks/originals.py [--steps N] [--record] [NAME ...]

Our bots play the originals, with a share of random actions that changes from episode to episode.
`--record` writes the short recordings that the tests replay.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import jax
import jaxmarl
import numpy as np
from jaxmarl.environments.overcooked_v2.layouts import Layout
from jaxmarl.environments.smax import map_name_to_scenario
from scipy.stats import ks_2samp

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "envs"), str(ROOT / "tests")]

from envs.originals import RECORDINGS, battle_differences, kitchen_differences  # noqa: E402
from marl_envs import make_batch  # noqa: E402
from marl_envs.battle import rules, units  # noqa: E402
from marl_envs.kitchen.layouts import CLASSIC  # noqa: E402

NOISE = 0.25, 0.05, 0.5, 1.0  # the share of random actions, by episode
TYPED = "WWPWPWW/OA   AW/W WWW X/B     O/WWWBWWW"
SELF_PLAY = "+self_play"
NAMES = [*CLASSIC, TYPED, *units.MAPS]
NAMES += [name + SELF_PLAY for name in ("5m_vs_6m", "3s_vs_5z", "smacv2_5_units")]
RECORDED = [*CLASSIC, "2s3z", "5m_vs_6m", "smacv2_5_units", "3s_vs_5z" + SELF_PLAY]
NUDGES, ROUNDING = 32, 5e-6
STARTS, LEAST_P = 4000, 1e-4  # for comparing the distributions of starting positions


def choose(game, group, seen, masks, noise, rng):
    seats = np.arange(group.size)
    at_random = rng.integers(masks.shape[1], size=group.size)  # masked actions too
    scripted = game.bot(group.name, seats, seen, masks)
    return np.where(rng.random(group.size) < noise, at_random, scripted)


def stacked(by_agent, agents):
    return np.array([by_agent[agent] for agent in agents])


def as_record(rows):
    record = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            record[name].append(value)
    return {name: np.array(values) for name, values in record.items()}


class Kitchen:
    def __init__(self, name):
        self.game = make_batch("marl/kitchen-v0", layout=name)
        layout = name
        if name not in CLASSIC:
            layout = Layout.from_string(name.replace("/", "\n"), possible_recipes=[[0, 0, 0]])
        self.env = jaxmarl.make("overcooked_v2", layout=layout)
        self.reset, self.step = jax.jit(self.env.reset), jax.jit(self.env.step_env)
        self.differences = partial(kitchen_differences, name)

    def episode(self, seed, noise):
        key, rng, agents = jax.random.PRNGKey(seed), np.random.default_rng(seed), self.env.agents
        (seen, state), legal = self.reset(key), np.ones((2, 6), bool)
        row = {"actions": [0, 0], "rewards": [0, 0], "shaping": [0, 0], "done": False}
        rows = [row | {"observations": stacked(seen, agents).astype(np.uint8)}]
        while not rows[-1]["done"]:
            view = rows[-1]["observations"]
            actions = choose(self.game, self.game.groups[0], view, legal, noise, rng)
            moves = dict(zip(agents, actions.tolist(), strict=True))
            seen, state, rewards, done, info = self.step(key, state, moves)
            rows.append(
                {
                    "actions": actions,
                    "rewards": stacked(rewards, agents),
                    "shaping": stacked(info["shaped_reward"], agents),
                    "done": bool(done["__all__"]),
                    "observations": stacked(seen, agents).astype(np.uint8),
                }
            )
        return as_record(rows)

    def least_p(self):
        return 1.0  # a kitchen always starts in the same way


class Battle:
    def __init__(self, name):
        self.map, self.self_play = name.removesuffix(SELF_PLAY), name.endswith(SELF_PLAY)
        self.game = make_batch("marl/battle-v0", map=self.map, self_play=self.self_play)
        kind = "SMAX" if self.self_play else "HeuristicEnemySMAX"
        self.env = jaxmarl.make(kind, scenario=map_name_to_scenario(self.map))
        self.differences = partial(battle_differences, self.map)
        self.draws = jax.jit(self._draws)

    def episode(self, seed, noise):
        env, game, rng, rows = self.env, self.game, np.random.default_rng(seed), []
        seen, state = env.reset(jax.random.PRNGKey(seed))
        row = self._shown(seen, state)
        while not row.get("done"):
            key = jax.random.PRNGKey(rng.integers(1 << 31))
            views = [
                (g, row[f"observations.{g.name}"], row[f"masks.{g.name}"]) for g in game.groups
            ]
            actions = np.concatenate([choose(game, *view, noise, rng) for view in views])
            before, moves = state, dict(zip(env.agents, actions.tolist(), strict=True))
            seen, state, rewards, done, _ = env.step_env(key, state, moves)
            row = self._shown(seen, state) | self._position(before, state)
            row |= {"actions": actions, "luck": self._luck(key, state)}
            row |= {"rewards": stacked(rewards, env.agents), "done": bool(done["__all__"])}
            rows.append(row)
        return as_record(rows)

    def least_p(self):
        """The least p-value of Kolmogorov-Smirnov tests on features of the starting positions."""
        keys = jax.random.split(jax.random.PRNGKey(0), STARTS)
        theirs = np.asarray(jax.vmap(self.env.reset)(keys)[0]["world_state"])
        ours = make_batch("marl/battle-v0", STARTS, seed=0, map=self.map)
        ours.reset()
        pairs = zip(self._features(theirs), self._features(ours.state()), strict=True)
        return min(ks_2samp(*pair).pvalue for pair in pairs)

    def _features(self, states):
        count, allies = self.game.count, self.game.allies
        places = states[:, : 10 * count].reshape(-1, count, 10)[..., 1:3]
        kinds = states[:, -count:]
        yield from (places[:, unit, axis] for unit in (0, allies) for axis in (0, 1))
        yield from (np.hypot(*(places[:, 0] - places[:, other]).T) for other in (1, allies, -1))
        yield from (kinds[:, 0], kinds[:, -1], kinds[:, 0] - kinds[:, allies])

    def _world(self, state):
        return state if self.self_play else state.state

    def _shown(self, seen, state):
        legal, row = self.env.get_avail_actions(state), {"state": np.asarray(seen["world_state"])}
        for group in self.game.groups:
            row[f"observations.{group.name}"] = stacked(seen, group.agents)
            row[f"masks.{group.name}"] = stacked(legal, group.agents).astype(bool)
        return row

    def _position(self, before, after):
        world, allies = jax.device_get(self._world(before)), self.game.allies
        fields = dict(zip("xy", world.unit_positions.T, strict=True))
        fields |= {"health": world.unit_health, "cooldown": world.unit_weapon_cooldowns}
        fields["kind"], row = world.unit_types, {"steps": world.step}
        if not self.self_play:
            old, new = jax.device_get((before.enemy_policy_state, after.enemy_policy_state))
            fields["quarry"] = np.pad(old.last_attacked_enemy, (allies, 0))
            # The original chooses its goal during the first step.
            goals = new.default_target if world.step else units.SIDE - world.unit_positions[allies:]
            fields["goal_x"], fields["goal_y"] = np.pad(goals, ((allies, 0), (0, 0))).T
            alive = np.asarray(after.state.unit_alive)[allies:]
            row["quarry"] = np.where(alive, new.last_attacked_enemy, 0)
        return row | {f"before.{name}": values for name, values in fields.items()}

    def _draws(self, key):
        """The uniform numbers that the original takes from a step's key."""
        uniforms, (key, commands) = jax.vmap(jax.random.uniform), jax.random.split(key)
        enemies = jax.random.split(commands, self.game.count - self.game.allies)
        chases, reloads = 1 - uniforms(jax.vmap(jax.random.split)(enemies)[:, 0]), []
        for _ in range(rules.TICKS):
            key, tick = jax.random.split(key)
            reloads.append(uniforms(jax.random.split(tick, self.game.count)))
        return jax.numpy.array(reloads), chases

    def _luck(self, key, after):
        """The original draws a reload time in every tick. Its new cooldown shows which it used."""
        (reloads, chases), world = jax.device_get((self.draws(key), self._world(after)))
        ticks_since = np.arange(rules.TICKS)[::-1, None]
        cooldowns = units.RELOAD[world.unit_types] + (3 * reloads - 1 - ticks_since) * rules.TICK
        used = np.abs(cooldowns - world.unit_weapon_cooldowns).argmin(axis=0)
        luck = np.zeros((self.game.count, 2), np.float32)
        luck[:, rules.RELOAD_LUCK] = reloads[used, np.arange(len(used))]
        luck[self.game.allies :, rules.CHASE_LUCK] = chases.clip(max=1 - 1e-7)
        return luck


def is_rounding(original, episode, index):
    """Whether a step agrees once its units are moved by about the rounding of float32.

    A unit at the very edge of another's sight or range can be inside it in only one of the two.
    """
    if "before.x" not in episode:
        return False
    tries = {name: values[[index] * NUDGES] for name, values in episode.items()}
    rng = np.random.default_rng(0)
    for name in "before.x", "before.y":
        tries[name] = tries[name] + rng.uniform(-ROUNDING, ROUNDING, tries[name].shape)
    return len({row for row, _ in original.differences(tries)}) < NUDGES


def compare(name, steps, record):
    """Prints one line, and returns whether the two agree."""
    original = (Battle if name.removesuffix(SELF_PLAY) in units.MAPS else Kitchen)(name)
    played = episodes = differing = rounded = 0
    while played < steps:
        episode = original.episode(episodes, NOISE[episodes % len(NOISE)])
        if record and name in RECORDED and not episodes:
            np.savez_compressed(RECORDINGS / f"{name}.npz", **episode)
        if wrong := original.differences(episode):
            print(f"  episode {episodes} differs in (step, part): {wrong[:6]}")
        for index in {index for index, _ in wrong}:
            differing += 1
            rounded += is_rounding(original, episode, index)
        played, episodes = played + len(episode["done"]), episodes + 1
    p = original.least_p()
    steps = f"{differing} of {played:,} steps differ, {rounded} by rounding"
    print(f"{name}: {steps}; starts have p >= {p:.2g}", flush=True)
    return differing == rounded and p > LEAST_P


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="layouts and maps; default: all")
    parser.add_argument("--steps", type=int, default=3000, help="for each name")
    parser.add_argument("--record", action="store_true")
    given = parser.parse_args()
    agree = [compare(name, given.steps, given.record) for name in given.names or NAMES]
    sys.exit(not all(agree))
