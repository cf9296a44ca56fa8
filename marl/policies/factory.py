"""Players by name: `random`, `scripted`, a run, or a user's code."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from marl._utils import user_code
from marl._utils.bundle import shipped_policy
from marl._utils.errors import MarlError, unknown
from marl.policies.bots import BatchPlayer, FunctionPlayer, ScriptedPlayer
from marl.policies.controller import GroupController
from marl.policies.player import ConstantPlayer, NetworkPlayer, Player, RandomPlayer
from marl.policies.saved import PLAIN, UNTRUSTED, SavedPolicy, weights_of
from marl.replay.buffer import CPU
from marl.storage.folder import Folder
from marl_envs.batch import Array, Batch, Group

# A player's full name, a policy in memory, or the level of a constant action.
Source = str | SavedPolicy | float


def full_name(player: object, also: Iterable[str] = ()) -> str:
    """The name with any path made absolute. `also` lists other names that would have been valid."""
    name = user_code.name_for(player)
    if name in PLAIN or shipped_policy(name):
        return name
    if user_code.is_code(name):
        return user_code.absolute(name)
    path = Path(name).expanduser()
    if (name and path.exists()) or len(path.parts) > 1:
        return str(path.resolve())
    raise unknown("algorithm or player" if also else "player", name, [*also, *PLAIN])


def is_run(name: str) -> bool:
    return name not in PLAIN and not user_code.is_code(name)


class PlayerFactory:
    """Makes the players for one environment. A run's own copies of other runs come first."""

    def __init__(self, batch: Batch, folder: Folder | None = None) -> None:
        self.batch, self.folder = batch, folder
        self.snapshots: dict[str, SavedPolicy] = {}

    def at(self, batch: Batch) -> "PlayerFactory":
        """The same players, for another batch of the same environment."""
        other = PlayerFactory(batch, self.folder)
        other.snapshots = self.snapshots
        return other

    def snapshot(self, name: str) -> SavedPolicy:
        if name not in self.snapshots:
            copy = self.folder and self.folder.player(name)
            path = copy if copy and copy.exists() else weights_of(name)
            self.snapshots[name] = SavedPolicy.load(path, home=Path(name))
        return self.snapshots[name]

    def controllers(
        self, source: Source, seats: Array, rng: np.random.Generator, device: torch.device = CPU
    ) -> list[GroupController]:
        """Those with which `source` plays `seats`, which are bool `[world, slot]`."""
        controllers = []
        for group in self.batch.groups:
            own, taken = seats[:, group.slots], dict[tuple[Source, str], Array]()
            for seat in np.flatnonzero(own.any(0)):
                found = self._find(source, group, group.agents[seat])
                taken.setdefault(found, np.zeros_like(own))[:, seat] = own[:, seat]
            for found, held in taken.items():
                player = self._make(*found, group, rng, device)
                controllers.append(GroupController(group, player, held, device))
        return controllers

    def player(self, source: Source, group: Group, rng: np.random.Generator) -> Player:
        """What `source` plays the group with. It refuses a group that it cannot play."""
        return self._make(*self._find(source, group, ""), group, rng, CPU)

    def _find(self, source: Source, group: Group, agent: str) -> tuple[Source, str]:
        """Follows runs to their fixed players. Ends at a bot, or at a policy and a key in it."""
        if isinstance(source, float):
            return source, ""
        if isinstance(source, str):
            if source.startswith(UNTRUSTED):
                raise MarlError(
                    f"a weights file names the player {source.removeprefix(UNTRUSTED)}, and "
                    "weights may not name code to run: use them in their run folder"
                )
            if not is_run(source):
                return source, ""
            source = self.snapshot(source)
        key = source.key(group, agent)
        if key in source.fixed and key not in source.nets:
            return self._find(source.fixed[key], group, agent)
        return source, key

    def _make(
        self, source: Source, key: str, group: Group, rng: np.random.Generator, device: torch.device
    ) -> Player:
        if isinstance(source, SavedPolicy):
            net = source.net_for(group, self.batch.groups, key)
            return NetworkPlayer(net if device == CPU else net.copy().to(device), rng)
        if isinstance(source, float):
            return ConstantPlayer(group, rng, source)
        if source == "random":
            return RandomPlayer(group, rng)
        if source != "scripted":
            return _users_player(source, group, rng)
        if not self.batch.has_bot:
            raise MarlError("this environment has no scripted bot: try file.py:function")
        return ScriptedPlayer(group, self.batch)


def _users_player(name: str, group: Group, rng: np.random.Generator) -> Player:
    found = user_code.resolve(name)
    if isinstance(found, type):
        if hasattr(found, "Settings"):  # a learner or a network
            raise MarlError(f"{found.__name__} is not a player: train it, and name its run")
        if hasattr(found, "update") or issubclass(found, nn.Module):
            raise MarlError(
                f"{found.__name__} is a class: a learner needs a base from marl.learners, "
                "and a player should be a function or an instance"
            )
    batched = name.startswith(user_code.BATCHED) or isinstance(found, nn.Module)
    return (BatchPlayer if batched else FunctionPlayer)(group, found, rng)
