"""Players by name: `random`, `scripted`, a run, or a user's code."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import nn

from marl._utils import user_code
from marl._utils.bundle import shipped_policy
from marl._utils.errors import MarlError, unknown
from marl.networks.encoder import EncoderClass
from marl.policies.bots import BatchPlayer, FunctionPlayer, ScriptedPlayer
from marl.policies.player import Player, RandomPlayer, playing
from marl.policies.saved import SavedPolicy, weights_of
from marl.storage.folder import Folder
from marl.storage.named_code import PLAIN, refuse_untrusted_player
from marl_envs.batch import Batch, Group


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

    def __init__(
        self, batch: Batch, folder: Folder | None = None, encoder: EncoderClass | None = None
    ) -> None:
        self.batch, self.folder, self.encoder = batch, folder, encoder
        self.snapshots: dict[str, SavedPolicy] = {}

    def at(self, batch: Batch) -> "PlayerFactory":
        """The same players, for another batch of the same environment."""
        other = PlayerFactory(batch, self.folder, self.encoder)
        other.snapshots = self.snapshots
        return other

    def snapshot(self, name: str) -> SavedPolicy:
        if name not in self.snapshots:
            copy = self.folder and self.folder.player(name)
            path = copy if copy and copy.exists() else weights_of(name)
            self.snapshots[name] = SavedPolicy.load(path, self.encoder, home=Path(name))
        return self.snapshots[name]

    def player(self, source: str | SavedPolicy, group: Group, rng: np.random.Generator) -> Player:
        if isinstance(source, SavedPolicy):
            if group.name in source.fixed and group.name not in source.nets:
                return self.player(source.fixed[group.name], group, rng)
            return playing(source.net_for(group), rng)
        refuse_untrusted_player(source)
        if source == "random":
            return RandomPlayer(group, rng)
        if source == "scripted":
            if not self.batch.has_bot:
                raise MarlError("this environment has no scripted bot: try file.py:function")
            return ScriptedPlayer(group, self.batch)
        if user_code.is_code(source):
            return _users_player(source, group)
        return self.player(self.snapshot(source), group, rng)


def _users_player(name: str, group: Group) -> Player:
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
    return BatchPlayer(group, found) if batched else FunctionPlayer(group, found)
