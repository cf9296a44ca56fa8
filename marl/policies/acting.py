"""`marl.load`: a saved policy that acts in a plain PettingZoo loop."""

from collections.abc import Callable, Hashable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import torch

from marl._utils.errors import MarlError, caution, unknown
from marl.adapters.adapted import blank_step
from marl.adapters.agents import AgentSpec, name_of
from marl.adapters.arguments import restored
from marl.networks.custom import Network
from marl.networks.encoder import EncoderClass
from marl.policies.base import PolicyNet
from marl.policies.bots import ScriptedPlayer
from marl.policies.controller import GroupController
from marl.policies.player import Player, RandomPlayer, network_of, playing
from marl.policies.saved import SavedPolicy, weights_of
from marl.spaces.inputs import Inputs
from marl.spaces.observations import find_mask
from marl.storage.folder import live_objects
from marl_envs.batch import Array, Group
from marl_envs.catalog import CATALOG, make_game


class Policy:
    """What `load` returns. It runs on the CPU, and acts as the policy does in evaluation."""

    def __init__(self, snapshot: SavedPolicy, seed: int = 0) -> None:
        self._snapshot, self._rng = snapshot, np.random.default_rng(seed)
        self._seats = {a: (g, seat) for g in snapshot.groups for seat, a in enumerate(g.agents)}
        self._step = blank_step(AgentSpec(snapshot.groups, [], False, 0), worlds=1)
        self._controllers: dict[str, GroupController] = {}
        self._nameless: dict[Hashable, str] = {}

    def reset(self) -> None:
        """Starts a new episode. Every agent forgets what it has observed."""
        for controller in self._controllers.values():
            controller.depth[:] = controller.holding[:] = 0

    def act(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """Returns `{agent: action}`, given the observations of the agents that must act now.

        Action masks may be in `infos`. The one agent of a Gymnasium environment is `agent_0`.
        """
        movers = self._show_all(observations, infos)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # on a busy machine, waking a second takes longer than the work
        try:
            for name in dict.fromkeys(group.name for group, _ in movers.values()):
                self._controllers[name].move(self._step)
        finally:
            torch.set_num_threads(threads)
        return {
            agent: codec.decode(codec.from_unit(controller.actions[seat, 0]))
            for agent, (group, seat) in movers.items()
            for controller in [self._controllers[group.name]]
            for codec in [controller.action_codec]
        }

    def values(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, Array]:
        """Returns each agent's value of each action, with minus infinity for an illegal action.

        It needs a Q-network or an afterstate network, and does not change the policy's memory.
        """
        return self._ask(lambda net, inputs: net.values(inputs), observations, infos)

    def probabilities(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, Array]:
        """Returns, for each agent, the probability that `act` takes each discrete option.

        It does not change the policy's memory.
        """
        return self._ask(lambda net, inputs: net.probabilities(inputs), observations, infos)

    @torch.no_grad()
    def _ask(
        self, question: Callable[[PolicyNet, Inputs], torch.Tensor], observations: Any, infos: Any
    ) -> dict[Any, Array]:
        movers, answers = self._show_all(observations, infos), {}
        for name in {group.name for group, _ in movers.values()}:
            controller = self._controllers[name]
            if not (net := network_of(controller.player)):
                raise MarlError(f"{name!r} was a fixed player, and has no network to ask")
            answers[name] = question(net, controller.preview(self._step)).numpy()
        return {agent: answers[group.name][seat, 0] for agent, (group, seat) in movers.items()}

    def _show_all(self, observations: Any, infos: Any) -> dict[Any, tuple[Group, int]]:
        """Writes the observations into a step of one world, and gives each agent's place."""
        if not isinstance(observations, Mapping):
            raise MarlError(f"act takes {{agent: observation}}, for any of {list(self._seats)}")
        # The dicts from reset() may hold keys that are not agents.
        movers = {a: self._seats[name] for a in observations if (name := self._name(a))}
        if observations and not movers:
            raise unknown("agent", next(iter(observations)), self._seats)
        for stranger in observations.keys() - movers.keys():
            caution(f"this policy has never heard of {stranger!r}, which gets no action")
        step, offered = self._step, dict[str, dict[int, Array]]()
        step.acting[:] = False
        for agent, (group, seat) in movers.items():
            info = (infos or {}).get(agent) or {}
            self._show(self._controller(group), seat, observations[agent], info)
            if "afterstates" in info:
                offered.setdefault(group.name, {})[seat] = np.asarray(
                    info["afterstates"], np.float32
                )
        step.afterstates = {
            name: np.concatenate([rows[seat] for seat in sorted(rows)])
            for name, rows in offered.items()
        }
        return movers

    def _show(self, controller: GroupController, seat: int, observation: Any, info: Any) -> None:
        group, step = controller.group, self._step
        obs_codec, action_codec = controller.obs_codec, controller.action_codec
        step.acting[0, group.slots.start + seat] = True
        try:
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
            raise MarlError(
                f"the observation of {group.agents[seat]} is unusable: {error}"
            ) from None

    def _name(self, agent: Hashable) -> str | None:
        if " at 0x" in name_of(agent):  # objects with no lasting name, in order of appearance
            self._nameless.setdefault(agent, f"agent_{len(self._nameless)}")
        names = self._nameless.get(agent), repr(agent), name_of(agent)
        return next((name for name in names if name in self._seats), None)

    def _controller(self, group: Group) -> GroupController:
        if group.name not in self._controllers:
            seats = np.ones((1, group.size), bool)
            self._controllers[group.name] = GroupController(group, self._player(group), seats)
        return self._controllers[group.name]

    def _player(self, group: Group) -> Player:
        snapshot = self._snapshot
        if group.name in snapshot.nets:
            return playing(snapshot.nets[group.name], self._rng)
        if snapshot.fixed[group.name] == "random":
            return RandomPlayer(group, self._rng)
        if snapshot.fixed[group.name] == "scripted" and snapshot.env in CATALOG:
            return ScriptedPlayer(group, make_game(snapshot.env, restored(snapshot.env_args)))
        raise MarlError(
            f"{group.name!r} was played by {snapshot.fixed[group.name]}, "
            "and loading a policy never imports code: choose its actions yourself"
        )


def load(
    run: str | PathLike[str],
    which: str = "best",
    *,
    encoder: EncoderClass | None = None,
    network: type[Network] | None = None,
    seed: int = 0,
    greedy: bool | None = None,
) -> Policy:
    """Loads a run's policy, to use in your own loop. It needs no environment and imports no code.

    Args:
        run: A run, its folder, a snapshot's file, or `marl/NAME-v0` for a shipped policy.
        which: The snapshot to use, `"best"` or `"last"`.
        encoder: Your own encoder class, if the run was trained with one.
        network: Your own network class, if the run was trained with one.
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
    encoder = encoder or live_objects(run)[1]
    saved = SavedPolicy.load(weights_of(run, which), encoder, network, imports=False)
    saved.play_greedily(greedy)
    return Policy(saved, seed)
