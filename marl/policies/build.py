"""Builds the policy network that a specification describes."""

from marl._utils.errors import MarlError
from marl.networks.spec import NetworkSpec
from marl.policies.afterstate import AfterstateNet
from marl.policies.base import Actor, PolicyNet, QNetwork, StochasticActor, UserClasses
from marl_envs.batch import Group

KINDS: dict[str, type[PolicyNet]] = {
    "afterstate": AfterstateNet,
    "actor": Actor,
    "stochastic": StochasticActor,
    "q": QNetwork,
}


def build_policy(group: Group, spec: NetworkSpec, classes: UserClasses | None = None) -> PolicyNet:
    encoder, network = classes or UserClasses()
    for what, name, given in (
        ("encoder", spec.encoder, encoder),
        ("network", spec.custom, network),
    ):
        if name and not given:
            raise MarlError(
                f"this run was trained with the {what} {name}: "
                f"open it from Python, passing {what}={name}"
            )
    used = UserClasses(encoder if spec.encoder else None, network if spec.custom else None)
    return KINDS[spec.kind](group, spec, used).eval()
