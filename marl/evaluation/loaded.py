"""Opens a saved policy together with the environment that it was trained in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

from marl._utils import user_code
from marl._utils.errors import MarlError, caution
from marl.adapters import behaviour
from marl.adapters.batches import measure_behaviour, open_batch, probe_env
from marl.adapters.spec import EnvSpec
from marl.config.request import Target, explicit, make_request
from marl.config.sizes import horizon
from marl.networks.encoder import EncoderClass
from marl.policies.build import provide_encoder
from marl.policies.saved import SavedPolicy, weights_of
from marl.policies.sharing import widened
from marl.settings.run import RunSettings
from marl.spaces.nested import notes_on
from marl.storage.config import Config, validate
from marl.storage.folder import Folder
from marl.storage.sources import changed_files, open_config


@dataclass
class LoadedRun:
    """A saved policy, with the environment to try it in."""

    snapshot: SavedPolicy
    env_spec: EnvSpec
    folder: Folder | None
    explicit: Mapping[str, Any]  # the settings that the user gave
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
        path = weights_of(run, which)
        folder, config = Folder.holding(path), None
        if folder:
            provide_encoder(encoder, (config := folder.read_config()).settings)
            config = open_config(config, folder.config, with_env=not env)
        snapshot = SavedPolicy.load(path, encoder)
        name, args, script = snapshot.env, snapshot.env_args, None
        if config:
            name, args, script = config.env, config.env_args, config.script
        elif not env and ":" in name and name not in user_code.live:  # it would be imported
            raise MarlError(
                f"{path} names the code {name}, and weights may not name code to run: "
                "if you trust it, name it yourself with --env or env="
            )
        env_spec = EnvSpec.of(env or name, {**args, **(env_args or {})}, script)
        notes = dict.fromkeys(("image_size", "action_scale"))  # the policy knows those it needs
        for group in snapshot.groups:
            notes |= notes_on(group.observation_space) | notes_on(group.action_space)
        env_spec = env_spec.for_run({**(config.settings if config else {}), **notes})
        given = explicit(config.settings, config.auto) if config else {}
        return cls(snapshot, env_spec, folder, given, config)

    @classmethod
    def without_policy(cls, env: Target | None, env_args: Mapping[str, Any] | None) -> Self:
        """An environment or a scenario, for a player that was never trained."""
        if env is None:
            raise MarlError("this player is not a run, so name an environment with --env or env=")
        request = make_request(env, env_args=env_args)
        env_spec = as_configured(request.env_spec, request.config, request.inherited)
        nobody = SavedPolicy((), {}, {}, env_spec.name, dict(env_spec.args))
        return cls(nobody, env_spec, None, request.inherited, None)

    @cached_property
    def limit(self) -> int:
        """On an episode's steps. It may play the environment, like `changes`."""
        names = self.explicit.keys() & {"max_episode_steps", "eval_max_episode_steps"}
        settings = validate(RunSettings, {name: self.explicit[name] for name in names})
        if settings.max_episode_steps or "eval_max_episode_steps" in names:
            return episode_limit(settings)
        config, now = self.config, (self.env_spec.name, self.env_spec.args)
        # In any other environment than that of training, the episodes may be longer.
        measured = config and config.behaviour and now == (config.env, config.env_args)
        if config and measured and not changed_files(config):
            return int(config.settings["eval_max_episode_steps"])
        with open_batch(self.env_spec, 1) as one:
            return horizon(one, probe_env(one))

    def changes(self) -> list[str]:
        """Warns of how the environment differs from the one in training, and lists that.

        It plays the environment, so call it before any window or batch is open.
        """
        if not self.config:
            return []
        comparable = self.config.behaviour and self.env_spec.args == self.config.env_args
        found = changes_since(self.config, measure_behaviour(self.env_spec) if comparable else [])
        if found:
            caution(f"since this run was trained, {'; '.join(found)}")
        return found

    def meet(self, opponents: Sequence[str]) -> None:
        """Fits the environment to a contest: it needs teams, and whatever the opponents read."""
        self.env_spec = replace(widened(self.env_spec, opponents), contest=True)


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
