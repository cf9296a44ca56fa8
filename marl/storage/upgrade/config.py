"""Upgrades a run's `config.json`."""

import os
from typing import Any

from marl._utils import user_code
from marl.storage.upgrade.settings import upgrade_settings

NO_PATH = "<no import path>"
# Old formats do not say which settings were chosen. These are the ones that depend on the
# algorithm, so a run that is repeated with another must not pass them on.
OF_THE_ALGORITHM = {"twin_critics", "actor_delay", "target_noise", "epsilon", "greedy", "lr"}
OF_THE_ALGORITHM |= {"num_envs", "replay_size"}
CHOSEN_LIMITS = (1000, 10_000, 10**6)  # on evaluation, which cut episodes that do end


def upgrade_config(tree: dict[str, Any], number: int) -> None:
    algo: Any = tree.get("algo")
    algos = set(algo.values()) if isinstance(algo, dict) else {algo}
    tree["settings"] = settings = upgrade_settings(tree["settings"], algos, number)
    tree["auto"] = {k: v for k, v in settings.items() if k.rpartition(".")[2] in OF_THE_ALGORITHM}
    if settings.get("eval_max_episode_steps") in CHOSEN_LIMITS:
        tree["auto"]["eval_max_episode_steps"] = settings["eval_max_episode_steps"]
    if (encoder := tree.pop("encoder", None)) and algos != {"afterstate"}:
        settings["encoder"] = user_code.UNNAMED + encoder
    if (env := tree.get("env", "")) == NO_PATH:
        tree["env"] = f"{user_code.UNNAMED}the environment"
    named = (user_code.split(x) for x in (env, *algos, *settings.values()) if type(x) is str)
    tree["code"] = {name[0]: {} for name in named if name and name[0].endswith(".py")}
    if root := tree.pop("env_root", None):
        package = env.partition(":")[0].partition(".")[0]
        for name in (package, f"{package}.py"):
            tree["code"][os.path.join(root, name)] = {"module": package}
