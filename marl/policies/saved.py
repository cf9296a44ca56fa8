"""A saved policy: one safetensors file that holds its own spaces and network shapes."""

from dataclasses import dataclass, field
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

from marl._utils import user_code
from marl._utils.bundle import shipped_policy
from marl._utils.errors import MarlError
from marl._utils.runtime import torch_seed
from marl._utils.text import one_line
from marl.networks.custom import Network
from marl.networks.encoder import EncoderClass
from marl.networks.spec import NetworkSpec
from marl.policies.base import PolicyNet, UserClasses
from marl.policies.build import build_policy
from marl.spaces import nested
from marl.storage.archive import DamagedError, load_tree, save_tree
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.storage.named_code import PLAIN, open_config, vouched
from marl_envs.batch import Group
from marl_envs.entities import Part

FACTS = ("fixed", "env", "env_args", "steps", "rank", "opponent")


@dataclass
class SavedPolicy:
    """Every group's network at one moment."""

    groups: tuple[Group, ...]
    nets: dict[str, PolicyNet]
    fixed: dict[str, str]  # the player of each group that was not trained
    env: str
    env_args: dict[str, Any]
    steps: int = 0
    rank: list[float] = field(default_factory=list)  # its evaluation; the higher list is better
    opponent: str | None = None  # against whom that was

    def save(self, path: Path) -> None:
        groups = {
            group.name: {
                "agents": group.agents,
                "observation_space": nested.to_json(group.observation_space),
                "action_space": nested.to_json(group.action_space),
                "layout": [part.model_dump(exclude_defaults=True) for part in group.layout],
            }
            for group in self.groups
        }
        for name, net in self.nets.items():
            groups[name] |= {"blueprint": net.spec.model_dump(), "weights": net.state_dict()}
        facts = {name: getattr(self, name) for name in FACTS}
        save_tree(path, {"groups": groups, **facts})

    @classmethod
    def load(
        cls,
        path: Path,
        encoder: EncoderClass | None = None,
        network: type[Network] | None = None,
        home: Path | None = None,
        imports: bool = True,
    ) -> Self:
        """A user's `network` is otherwise found through the config.json beside the file, or at
        `home`, and imported if `imports`.
        """
        tree = load_tree(path)
        nets = {}
        config = cache(partial(_config, path, home, imports))
        try:
            groups = groups_in(tree)
            specs = (saved.get("blueprint", {}) for saved in tree["groups"].values())
            customs = {spec.get("custom") for spec in specs} - {None}
            for group, (name, saved) in zip(groups, tree["groups"].items(), strict=True):
                if "weights" in saved:
                    spec = NetworkSpec(**saved["blueprint"])
                    fits = network and (network.__name__ == spec.custom or len(customs) == 1)
                    own = spec.custom and (
                        network if fits else _network_class(name, config(), imports)
                    )
                    with torch_seed(0):  # leave the user's seed alone
                        nets[name] = build_policy(group, spec, UserClasses(encoder, own or None))
                    weights = {key: torch.from_numpy(w) for key, w in saved["weights"].items()}
                    nets[name].load_state_dict(weights)
            if set(tree["fixed"].values()) - set(PLAIN):
                tree["fixed"] = vouched(tree["fixed"], config())
            return cls(groups, nets, **{name: tree[name] for name in FACTS})
        except MarlError:
            raise
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            reason = one_line(error, 200)
            raise DamagedError(f"{path} does not hold a policy that fits ({reason})") from None

    def net_for(self, group: Group) -> PolicyNet:
        """The network that can play `group` of some environment."""
        net = self.nets.get(group.name)
        if net is None:
            have = ", ".join(self.nets) or "none"
            raise MarlError(f"that run has no network for {group.name!r}; it has {have}")
        return net.adapted(group)

    def play_greedily(self, greedy: bool | None) -> None:
        """Makes actors play their likeliest choices, or sample them. None changes nothing."""
        for net in self.nets.values() if greedy is not None else ():
            if greedy is False and net.spec.kind not in ("actor", "stochastic"):
                raise MarlError(f"the policy of {net.group.name!r} has no probabilities to sample")
            net.spec = net.spec.model_copy(update={"greedy": greedy})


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


def _config(path: Path, home: Path | None, imports: bool) -> Config | None:
    """That of the run which the weights come from. It alone may name code."""
    for folder in (Folder.holding(path), home and Folder.holding(home), home and Folder(home)):
        if folder and folder.config.is_file():
            config = folder.read_config()
            return open_config(config, folder.config, with_env=False) if imports else config
    return None


def _network_class(name: str, config: Config | None, imports: bool) -> Any:
    settings = config.settings if config else {}
    source = settings.get(f"{name}.network") or settings.get("network", "")
    usable = user_code.is_code(source) and (imports or user_code.is_imported(source))
    return user_code.resolve(source) if usable else None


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
