"""Finds the classes of a policy, and builds it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.networks.spec import NetworkSpec
from marl.policies.actor import Actor, StochasticActor
from marl.policies.afterstate import AfterstateNet
from marl.policies.base import PolicyNet, PolicySetup
from marl.policies.q_network import QNetwork
from marl_envs.batch import Group

BUILT_IN: dict[str, type[PolicyNet]] = {
    policy.kind: policy for policy in (QNetwork, Actor, StochasticActor, AfterstateNet)
}
Classes = Mapping[str, Any]  # a user's, by their role: "policy", "network" or "encoder"


def policy_class(learner: Any) -> type[PolicyNet]:
    """The class that a learner's `policy_kind` is, or names."""
    kind = getattr(learner, "policy_kind", None)
    found = BUILT_IN.get(kind) if isinstance(kind, str) else kind
    if not (isinstance(found, type) and issubclass(found, PolicyNet)):
        names = ", ".join(policy.__name__ for policy in BUILT_IN.values())
        raise MarlError(
            f"{learner.__name__} needs the attribute policy_kind: {names}, or a subclass of one"
        )
    return found


def build_policy(
    group: Group, spec: NetworkSpec, groups: Sequence[Group] = (), classes: Classes | None = None
) -> PolicyNet:
    """`groups` are all of the environment's, and `classes` those that `spec` names."""
    classes = classes or {}
    setup = PolicySetup(group, spec, tuple(groups), classes.get("encoder"), classes.get("network"))
    net: PolicyNet = (classes.get("policy") or BUILT_IN[spec.kind])(setup)
    return net.eval()


def class_name(kind: Any) -> str:
    return getattr(kind, "__name__", "encoder")  # any callable may make an encoder


def find_class(role: str, name: str, source: str, imports: bool) -> Any:
    """The user's class `name`, from code that a run's config names. A policy's is its learner."""
    if user_code.is_code(source) and (imports or user_code.is_imported(source)):
        with suppress(MarlError) if user_code.is_live(source) else nullcontext():
            found = user_code.resolve(source)
            return policy_class(found) if role == "policy" else found
    raise MarlError(
        f"this run was trained with the {role} {name}: open it from Python, passing {role}={name}"
    )


def provide_encoder(encoder: Any, settings: Mapping[str, Any]) -> None:
    """Lets a class that the user has passed stand for a run's encoder that has no import path."""
    for key, name in settings.items() if encoder else ():
        if key.rpartition(".")[2] == "encoder" and name and user_code.is_live(name):
            user_code.live[name.removeprefix(user_code.BATCHED)] = encoder
