"""`marl.load`: a saved policy that acts in a plain PettingZoo loop."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from marl._utils.errors import MarlError, caution, unknown
from marl.adapters.agents import Seats, name_of
from marl.adapters.arguments import restored
from marl.adapters.writing import blank_step
from marl.networks.custom import Network
from marl.networks.encoder import EncoderClass
from marl.policies.base import PolicyNet
from marl.policies.bots import ScriptedPlayer
from marl.policies.controller import GroupController, Question
from marl.policies.player import NetworkPlayer, Player, RandomPlayer
from marl.policies.randomness import seeded
from marl.policies.saved import SavedPolicy, seat_key, weights_of
from marl.spaces.actions import ActionCodec
from marl.spaces.observations import ObservationCodec, find_mask
from marl_envs.batch import Array, Group
from marl_envs.catalog import CATALOG, make_game

Observations = Mapping[Any, Any]  # by agent, like the infos
Movers = dict[Any, tuple[GroupController, int]]  # by agent: who plays it, and its seat there


class Policy:
    """What `load` returns. It runs on the CPU, and acts as the policy does in evaluation."""

    def __init__(self, snapshot: SavedPolicy, seed: int = 0) -> None:
        self._rng, self._nameless = np.random.default_rng(seed), dict[Hashable, str]()
        self._take(snapshot)

    def reset(self) -> None:
        """Starts a new episode. Every agent forgets what it has observed."""
        self._lent = Seats(self._seats)
        for controller in self._controllers.values():
            controller.depth[:] = controller.holding[:] = 0

    def act(self, observations: Observations, infos: Observations | None = None) -> dict[Any, Any]:
        """Returns `{agent: action}`, given the observations of the agents that must act now.

        Action masks may be in `infos`. The one agent of a Gymnasium environment is `agent_0`.
        """
        movers, actions = self._show_all(observations, infos), {}
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # on a busy machine, waking a second takes longer than the work
        try:
            for controller in dict.fromkeys(controller for controller, _ in movers.values()):
                controller.move(self._step)
        finally:
            torch.set_num_threads(threads)
        for agent, (controller, seat) in movers.items():
            codec = controller.action_codec
            actions[agent] = codec.decode(codec.from_unit(controller.actions[seat, 0]))
        return actions

    def values(
        self, observations: Observations, infos: Observations | None = None
    ) -> dict[Any, Array]:
        """Returns each agent's value of each action, with minus infinity for an illegal action.

        It needs a Q-network or an afterstate network, and does not change the policy's memory.
        """
        return self._ask(lambda net, x: net.values(x), self._show_all(observations, infos))

    def probabilities(
        self, observations: Observations, infos: Observations | None = None
    ) -> dict[Any, Array]:
        """Returns, for each agent, the probability that `act` takes each discrete action.

        It does not change the policy's memory.
        """
        movers = self._show_all(observations, infos)
        found = self._ask(lambda net, x: net.probabilities(x), movers)
        for agent, (controller, seat) in movers.items():
            if (net := controller.player.net) and controller.repeating(self._step)[seat, 0]:
                held = net.head.vector(torch.from_numpy(controller.actions[seat, 0]))
                found[agent] = held[: net.head.options].numpy()
        return found

    def _ask(self, question: Question, movers: Movers) -> dict[Any, Array]:
        answers: dict[GroupController, Array] = {}
        for agent, (controller, _) in movers.items():
            if not (net := controller.player.net):
                raise MarlError(f"{agent!r} was a fixed player, and has no network to ask")
            if controller not in answers:
                with torch.no_grad(), seeded(0):
                    answers[controller] = question(net, controller.preview(self._step)).numpy()
        return {agent: answers[controller][seat, 0] for agent, (controller, seat) in movers.items()}

    def _take(self, snapshot: SavedPolicy) -> None:
        self._snapshot, groups = snapshot, snapshot.groups
        self._seats = {a: (g, seat) for g in groups for seat, a in enumerate(g.agents)}
        self._lent = Seats(self._seats)
        self._keys = {a: seat_key(groups, g, a, snapshot.fixed) for g in groups for a in g.agents}
        self._step = blank_step(groups, worlds=1)
        self._codecs = {
            g.name: (ObservationCodec(g.observation_space), ActionCodec(g.action_space))
            for g in groups
        }
        self._heard = {group.name for net in snapshot.nets.values() for group in net.team}
        self._controllers: dict[str, GroupController] = {}  # by key

    def _show_all(self, observations: Any, infos: Any) -> Movers:
        """Writes the observations into a step of one world."""
        if not isinstance(observations, Mapping):
            raise MarlError(f"act takes {{agent: observation}}, for any of {list(self._seats)}")
        # The dicts from reset() may hold keys that are not agents.
        names = {agent: name for agent in observations if (name := self._name(agent, observations))}
        if observations and not names:
            raise unknown("agent", next(iter(observations)), self._seats)
        for stranger in observations.keys() - names.keys():
            caution(f"this policy has never heard of {stranger!r}, which gets no action")
        shown = {a: (observations[a], (infos or {}).get(a) or {}) for a in names}
        for agent, name in names.items():
            self._follow_mask(name, *shown[agent])
        step, movers, offered = self._step, Movers(), dict[str, dict[int, Array]]()
        step.acting[:] = False
        for agent, name in names.items():
            (group, seat), (observation, info) = self._seats[name], shown[agent]
            if controller := self._controller(name):
                movers[agent] = controller, seat
            self._show(name, observation, info)
            if "afterstates" in info:
                offered.setdefault(group.name, {})[seat] = np.asarray(info["afterstates"])
        step.afterstates = {
            name: np.concatenate([rows[seat] for seat in sorted(rows)], dtype=np.float32)
            for name, rows in offered.items()
        }
        return movers

    def _show(self, name: str, observation: Any, info: Any) -> None:
        (group, seat), step = self._seats[name], self._step
        obs_codec, action_codec = self._codecs[group.name]
        step.acting[0, group.slots.start + seat] = True
        try:
            if not self._reads_afterstates(name):
                obs_codec.encode(observation, row := step.observations[group.name][0, seat])
                if not np.isfinite(obs_codec.widen(row)).all():
                    raise ValueError("it holds NaN or infinity")
            if action_codec.options:
                mask = find_mask(observation, info)
                legal = step.masks[group.name][0, seat]
                legal[:] = True if mask is None else action_codec.flat_mask(mask)
                if not action_codec.playable(legal):
                    raise ValueError("its mask allows no move")
        except (ValueError, TypeError, LookupError) as error:
            raise MarlError(f"the observation of {name} is unusable: {error}") from None

    def _reads_afterstates(self, name: str) -> bool:
        net = self._snapshot.nets.get(self._keys[name])
        return bool(net and net.reads_afterstates)

    def _follow_mask(self, name: str, observation: Any, info: Any) -> None:
        """A policy that reads only afterstates can play a game with another number of actions."""
        group, snapshot, key = self._seats[name][0], self._snapshot, self._keys[name]
        mask = find_mask(observation, info) if self._reads_afterstates(name) else None
        if mask is None or np.size(mask) == self._codecs[group.name][1].options:
            return
        start = self._codecs[group.name][1].starts[0]
        wider = replace(group, action_space=spaces.Discrete(np.size(mask), start=start))
        groups = tuple(wider if other is group else other for other in snapshot.groups)
        nets = snapshot.nets | {key: snapshot.nets[key].copy(wider)}
        self._take(replace(snapshot, groups=groups, nets=nets))

    def _name(self, agent: Hashable, present: Observations) -> str | None:
        lent, new = self._lent.take(agent, present)
        if lent:
            if new and (controller := self._controller(lent)):  # it forgets the seat's last holder
                seat = self._seats[lent][1]
                controller.depth[seat] = controller.holding[seat] = 0
            return lent
        if " at 0x" in name_of(agent):  # objects with no lasting name, in order of appearance
            self._nameless.setdefault(agent, f"agent_{len(self._nameless)}")
        names = self._nameless.get(agent), repr(agent), name_of(agent)
        return next((name for name in names if name in self._seats), None)

    def _controller(self, name: str) -> GroupController | None:
        """None for an agent that the user must play, but whose teammates read what it sees."""
        group, key = self._seats[name][0], self._keys[name]
        if key not in self._controllers and (player := self._player(group, key)):
            seats = np.array([[self._keys[agent] == key for agent in group.agents]])
            self._controllers[key] = GroupController(group, player, seats)
        if key not in self._controllers and group.name not in self._heard:
            raise MarlError(
                f"{key!r} was played by {self._snapshot.fixed[key]}, "
                "and loading a policy never imports code: choose its actions yourself"
            )
        return self._controllers.get(key)

    def _player(self, group: Group, key: str) -> Player | None:
        snapshot = self._snapshot
        if key in snapshot.nets:
            return NetworkPlayer(snapshot.nets[key], self._rng)
        if snapshot.fixed[key] == "random":
            return RandomPlayer(group, self._rng)
        if snapshot.fixed[key] == "scripted" and snapshot.env in CATALOG:
            return ScriptedPlayer(group, make_game(snapshot.env, restored(snapshot.env_args)))
        return None


def load(
    run: str | PathLike[str],
    which: str = "best",
    *,
    encoder: EncoderClass | None = None,
    network: type[Network] | None = None,
    policy: type[PolicyNet] | None = None,
    seed: int = 0,
    greedy: bool | None = None,
) -> Policy:
    """Loads a run's policy, to use in your own loop. It needs no environment and imports no code.

    Args:
        run: A run, its folder, a snapshot's file, or `marl/NAME-v0` for a shipped policy.
        which: The snapshot to use, `"best"` or `"last"`.
        encoder: Your own encoder class, if the run was trained with one.
        network: Your own network class, if the run was trained with one.
        policy: Your own policy class, if the run was trained with one.
        seed: The random seed from which a stochastic policy samples.
        greedy: Whether a stochastic policy takes its most likely actions. By default, as saved.

    Example:
        policy = marl.load("first")
        env = pettingzoo.make("parallel", "marl/spread-v0")
        observations, infos = env.reset(seed=0)
        policy.reset()
        while env.agents:
            observations, rewards, _, _, infos = env.step(policy.act(observations, infos))
    """
    saved = SavedPolicy.load(weights_of(run, which), encoder, network, policy, imports=False)
    saved.play_greedily(greedy)
    return Policy(saved, seed)
