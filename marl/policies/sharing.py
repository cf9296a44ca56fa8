"""Lets policies that read different afterstates sit at one table."""

from collections.abc import Iterable
from dataclasses import replace

from marl.adapters.arguments import restored
from marl.adapters.spec import EnvSpec
from marl.policies.factory import is_run
from marl.policies.saved import weights_of
from marl.storage.archive import load_tree
from marl_envs.catalog import make_game


def widened(env_spec: EnvSpec, players: Iterable[str | None]) -> EnvSpec:
    """`env_spec`, also offering the afterstates that each run among `players` was trained on."""
    arguments = dict(env_spec.args)
    for name in players if env_spec.built_in else ():
        if name and is_run(name) and (saved := load_tree(weights_of(name)))["env"] == env_spec.name:
            game = make_game(env_spec.name, restored(saved["env_args"]))
            arguments |= getattr(game, "afterstate_arguments", {})
    return replace(env_spec, args=arguments)
