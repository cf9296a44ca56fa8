"""Opens a saved policy together with the environment that it was trained in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

from marl._utils.errors import caution
from marl.adapters import behaviour
from marl.adapters.spec import EnvSpec, env_spec_for
from marl.networks.encoder import EncoderClass
from marl.policies.factory import PlayerFactory
from marl.policies.saved import SavedPolicy, weights_of
from marl.policies.sharing import widened
from marl.settings.run import RunSettings
from marl.storage.config import Config, validate
from marl.storage.folder import Folder, live_objects
from marl.storage.named_code import refuse_untrusted_env
from marl.storage.sources import changed_files, open_config
from marl_envs.batch import Batch


@dataclass
class LoadedRun:
    """A saved policy, with the environment to try it in."""

    snapshot: SavedPolicy
    env_spec: EnvSpec
    folder: Folder | None
    limit: int | None  # on an episode's steps
    encoder: EncoderClass | None
    config: Config | None

    @classmethod
    def open(
        cls,
        run: str | PathLike[str],
        which: str = "best",
        env: str | Callable[..., Any] | None = None,
        env_args: Mapping[str, Any] | None = None,
        encoder: EncoderClass | None = None,
    ) -> Self:
        encoder = encoder or live_objects(run)[1]
        path = weights_of(run, which)
        folder, config = Folder.holding(path), None
        if folder:
            config = open_config(folder.read_config(), folder.config, with_env=not env)
        snapshot = SavedPolicy.load(path, encoder)
        name, args, script, settings = snapshot.env, snapshot.env_args, None, RunSettings()
        if config:
            name, args, script = config.env, config.env_args, config.script
            limits = ("max_episode_steps", "eval_max_episode_steps")
            settings = validate(
                RunSettings, {k: v for k, v in config.settings.items() if k in limits}
            )
        elif not env:
            refuse_untrusted_env(name, path)
        env_spec = env_spec_for(env or name, {**args, **(env_args or {})}, script)
        env_spec = as_configured(env_spec, config, {}) if config else env_spec
        return cls(snapshot, env_spec, folder, episode_limit(settings), encoder, config)

    def changes(self) -> list[str]:
        """Warns of how the environment differs from the one in training, and lists that.

        It plays the environment, so call it before any window or batch is open.
        """
        if not self.config:
            return []
        comparable = self.config.behaviour and self.env_spec.args == self.config.env_args
        found = changes_since(self.config, behaviour.measure(self.env_spec) if comparable else [])
        if found:
            caution(f"since this run was trained, {'; '.join(found)}")
        return found

    def meet(self, rivals: Sequence[str]) -> None:
        """Fits the environment to a contest: it needs teams, and whatever the rivals read."""
        self.env_spec = replace(widened(self.env_spec, rivals), contest=True)

    def player_factory(self, batch: Batch) -> PlayerFactory:
        return PlayerFactory(batch, self.folder, self.encoder)


def changes_since(config: Config, totals: list[float]) -> list[str]:
    """In words, what differs from an opened `config`, given the `totals` of random play now."""
    found = [f"{file} has changed" for file in changed_files(config)]
    if config.behaviour and behaviour.differs(config.behaviour.totals, totals):
        found.insert(0, "the environment has changed: the same seed and actions give other results")
    return found


def as_configured(env_spec: EnvSpec, config: Config, beneath: Mapping[str, Any]) -> EnvSpec:
    """With the settings that bear on an environment."""
    return env_spec.for_run({**beneath, **config.settings})


def episode_limit(settings: RunSettings) -> int:
    return settings.max_episode_steps or settings.eval_max_episode_steps
