"""`marl.load`: a saved policy that acts in a plain PettingZoo loop."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from marl._utils.errors import EnvError, MarlError, caution, unknown
from marl.adapters.agents import Seats, name_of
from marl.adapters.arguments import restored
from marl.adapters.writing import StepWriter
from marl.networks.custom import Network
from marl.networks.encoder import EncoderClass
from marl.policies.base import PolicyNet
from marl.policies.bots import ScriptedPlayer
from marl.policies.controller import GroupController, Question
from marl.policies.player import NetworkPlayer, Player, RandomPlayer
from marl.policies.randomness import seeded
from marl.policies.saved import SavedPolicy, weights_of
from marl.spaces.actions import ActionCodec
from marl.spaces.masks import MASK, find_mask
from marl_envs.batch import Array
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
                found[agent] = held[: net.head.discrete].numpy()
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
        self._snapshot, self._writer = snapshot, StepWriter(snapshot.groups, worlds=1)
        self._seats = {a: (g, seat) for g in snapshot.groups for seat, a in enumerate(g.agents)}
        self._step, self._lent = self._writer.now, Seats(self._seats)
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
        shown = {
            name: self._as_read(name, observations[agent], (infos or {}).get(agent) or {})
            for agent, name in names.items()
        }
        self._writer.drop(slice(None))
        offered: dict[str, list[Any]] = {}
        try:
            for name in (name for name in self._seats if name in shown):
                (group, seat), (observation, info) = self._seats[name], shown[name]
                self._step.acting[0, group.slots.start + seat] = True
                self._writer.show(group.name, (0, seat), name, observation, info, None, False)
                if "afterstates" in info:
                    offered.setdefault(group.name, []).append(info["afterstates"])
        except EnvError as error:
            raise MarlError(str(error)) from None
        for _, problem in self._writer.problems():
            raise MarlError(problem)
        self._step.afterstates = {
            g: np.concatenate(x, dtype=np.float32) for g, x in offered.items()
        }
        return {
            agent: (controller, self._seats[name][1])
            for agent, name in names.items()
            if (controller := self._controller(name))
        }

    def _as_read(self, name: str, observation: Any, info: Any) -> tuple[Any, Any]:
        """An afterstate policy reads only its moves, so it can play a game that extends its own."""
        group, snapshot = self._seats[name][0], self._snapshot
        net, mask = snapshot.nets.get(group.name), find_mask(observation, info)
        alone = snapshot.fixed.keys().isdisjoint(group.agents)  # no other player reads the group
        if not (net and net.reads_afterstates and alone) or mask is None:
            return observation, info
        moves = spaces.Discrete(np.size(mask), start=ActionCodec(group.action_space).starts[0])
        blind = replace(group, observation_space=spaces.Discrete(1), action_space=moves)
        if blind != group:
            groups = tuple(blind if other is group else other for other in snapshot.groups)
            nets = snapshot.nets | {group.name: net.copy(blind)}
            self._take(replace(snapshot, groups=groups, nets=nets))
        return 0, {**info, MASK: mask}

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
        group, snapshot = self._seats[name][0], self._snapshot
        if (key := snapshot.key(group, name)) in self._controllers:
            return self._controllers[key]
        if key in snapshot.nets:
            player: Player = NetworkPlayer(snapshot.nets[key], self._rng)
        elif snapshot.fixed[key] == "random":
            player = RandomPlayer(group, self._rng)
        elif snapshot.fixed[key] == "scripted" and snapshot.env in CATALOG:
            player = ScriptedPlayer(group, make_game(snapshot.env, restored(snapshot.env_args)))
        elif any(group.name == other.name for net in snapshot.nets.values() for other in net.team):
            return None
        else:
            raise MarlError(
                f"{key!r} was played by {snapshot.fixed[key]}, "
                "and loading a policy never imports code: choose its actions yourself"
            )
        seats = np.array([[snapshot.key(group, agent) == key for agent in group.agents]])
        self._controllers[key] = GroupController(group, player, seats)
        return self._controllers[key]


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
