"""A saved policy: one safetensors file that holds its own spaces and network shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

from marl._utils import user_code
from marl._utils.bundle import shipped_policy
from marl._utils.errors import MarlError
from marl._utils.text import one_line
from marl.networks.spec import NetworkSpec
from marl.policies.actor import Actor
from marl.policies.base import PolicyNet, require_alike
from marl.policies.build import build_policy, class_name, find_class, provide_encoder
from marl.policies.randomness import seeded
from marl.spaces import nested
from marl.storage.archive import DamagedError, load_tree, save_tree
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.storage.sources import open_config
from marl_envs.batch import Group
from marl_envs.entities import Part

FACTS = ("fixed", "env", "env_args", "steps", "rank", "opponent")
PLAIN = ("random", "scripted")  # the players that need no code and no weights
UNTRUSTED = "named only in weights: "  # before a player's name


@dataclass(eq=False)
class SavedPolicy:
    """Every player at one moment. A key is a group's name, or that of an agent that differs."""

    groups: tuple[Group, ...]
    nets: dict[str, PolicyNet]
    fixed: dict[str, str]  # the players that were not trained
    env: str
    env_args: dict[str, Any]
    steps: int = 0
    rank: list[float] = field(default_factory=list)  # its evaluation; the higher list is better
    opponent: str | None = None  # against whom that was

    def save(self, path: Path) -> None:
        groups: dict[str, Any] = {
            group.name: {
                "agents": group.agents,
                "observation_space": nested.to_json(group.observation_space),
                "action_space": nested.to_json(group.action_space),
                "layout": [part.model_dump(exclude_defaults=True) for part in group.layout],
            }
            for group in self.groups
        }
        seats: dict[str, Any] = {}
        for key, net in self.nets.items():
            entry = groups[key] if key in groups else seats.setdefault(key, {})
            entry |= {"spec": net.spec.model_dump(), "weights": net.state_dict()}
        facts = {name: getattr(self, name) for name in FACTS}
        save_tree(path, {"groups": groups, "seats": seats, **facts})

    @classmethod
    def load(
        cls,
        path: Path,
        encoder: Any = None,
        network: Any = None,
        policy: Any = None,
        *,
        home: Path | None = None,
        imports: bool = True,
    ) -> Self:
        """A user's class that is not given is found through the config.json beside the file, or
        at `home`, and imported if `imports`.
        """
        tree, given = load_tree(path), {"encoder": encoder, "network": network, "policy": policy}
        config = cache(partial(_config, path, home, imports, encoder))

        def users_class(key: str, role: str, name: str) -> Any:
            names = {spec.users_classes.get(role) for spec in specs.values()} - {None}
            if given[role] and (len(names) == 1 or class_name(given[role]) == name):
                return given[role]
            return find_class(
                role, name, _source(config(), key, owners[key], role, imports), imports
            )

        try:
            groups, nets = groups_in(tree), {}
            owners = {a: g for g in groups for a in g.agents} | {g.name: g for g in groups}
            entries = tree["groups"] | tree["seats"]
            specs = {key: NetworkSpec(**e["spec"]) for key, e in entries.items() if "spec" in e}
            for key, spec in specs.items():
                classes = {r: users_class(key, r, name) for r, name in spec.users_classes.items()}
                with seeded(0):  # leave the user's generators alone
                    nets[key] = build_policy(owners[key], spec, groups, classes)
                weights = entries[key]["weights"].items()
                nets[key].load_state_dict({name: torch.from_numpy(w) for name, w in weights})
            if set(tree["fixed"].values()) - set(PLAIN):
                tree["fixed"] = _vouched(tree["fixed"], config())
            return cls(groups, nets, **{name: tree[name] for name in FACTS})
        except MarlError:
            raise
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            reason = one_line(error, 200)
            raise DamagedError(f"{path} does not hold a policy that fits ({reason})") from None

    def key(self, group: Group, agent: str) -> str:
        """The agent's name if it has a player of its own, and otherwise its group's."""
        own = agent in self.fixed or agent in self.nets
        return agent if own and all(agent != other.name for other in self.groups) else group.name

    def net_for(self, group: Group, groups: Sequence[Group], key: str = "") -> PolicyNet:
        """The network under `key`, or else the group's own, for an environment of `groups`."""
        net = self.nets.get(key or group.name)
        if net is None:
            have = ", ".join(self.nets) or "none"
            raise MarlError(f"that run has no network for {group.name!r}; it has {have}")
        if net.team:
            if [other.agents for other in self.groups] != [other.agents for other in groups]:
                raise MarlError("that run's policy reads its team, so it needs the same agents")
            for trained in net.team:
                require_alike(trained, next(g for g in groups if g.agents == trained.agents))
        return net.adapted(group)

    def play_greedily(self, greedy: bool | None) -> None:
        """Makes the trained actors play their likeliest actions, or sample. None does nothing."""
        trained = [n for k, n in self.nets.items() if k == n.group.name and k not in self.fixed]
        for net in trained if greedy is not None else ():
            if greedy is False and not isinstance(net, Actor):
                raise MarlError(f"the policy of {net.group.name!r} has no probabilities to sample")
            net.spec = net.spec.model_copy(update={"greedy": greedy})


def spec_of(run: str, group: str) -> NetworkSpec | None:
    """That of a group's network in a run, without building it."""
    saved = load_tree(weights_of(run), arrays=False)["groups"].get(group, {})
    return NetworkSpec(**saved["spec"]) if "spec" in saved else None


def groups_in(tree: dict[str, Any]) -> tuple[Group, ...]:
    """Those that a weights file describes."""
    groups: list[Group] = []
    for name, saved in tree["groups"].items():
        start = groups[-1].slots.stop if groups else 0
        slots = slice(start, start + len(saved["agents"]))
        obs_space = nested.from_json(saved["observation_space"])
        action_space = nested.from_json(saved["action_space"])
        layout = tuple(Part(**part) for part in saved["layout"])
        groups.append(Group(name, tuple(saved["agents"]), slots, obs_space, action_space, layout))
    return tuple(groups)


def _config(path: Path, home: Path | None, imports: bool, encoder: Any = None) -> Config | None:
    """That of the run which the weights come from. It alone may name code."""
    for folder in (Folder.holding(path), home and Folder.holding(home), home and Folder(home)):
        if folder and folder.config.is_file():
            config = folder.read_config()
            provide_encoder(encoder, config.settings)
            return open_config(config, folder.config, with_env=False) if imports else config
    return None


def _vouched(fixed: dict[str, str], config: Config | None) -> dict[str, str]:
    """The fixed players of a weights file, with any bot or run taken from its run's `config`."""
    named = config.algo if config and isinstance(config.algo, dict) else {}
    return {
        key: named.get(key, name if name in PLAIN else UNTRUSTED + name.removeprefix(UNTRUSTED))
        for key, name in fixed.items()
    }


def _source(config: Config | None, key: str, group: Group, role: str, imports: bool) -> str:
    """The code that `config` names for a role. A frozen run's is in that run's own config."""
    if config is None:
        return ""
    algo = config.algo or ""
    algo = algo.get(key) or algo.get(group.name, "") if isinstance(algo, dict) else algo
    if Path(algo).is_absolute() and not user_code.is_code(algo):
        return _source(_config(Path(algo), Path(algo), imports), key, group, role, imports)
    own = config.settings.get(f"{group.name}.{role}") or config.settings.get(role)
    return algo if role == "policy" else own or ""


def weights_of(run: str | PathLike[str], which: str = "best") -> Path:
    """The file for a run folder, a snapshot file, or a built-in environment's shipped policy."""
    path = Path(run).expanduser()
    if path.suffix == ".safetensors":
        return path
    if isinstance(run, str) and (shipped := shipped_policy(run)):
        return shipped
    folder = Folder.open(path)
    folder.read_config()  # which refuses a newer format
    if not folder.weights(which).exists():
        raise MarlError(f"{folder.weights(which)} is missing: has the run been evaluated yet?")
    return folder.weights(which)
