"""The policies with which training begins."""

from typing import Any

from marl._utils import user_code
from marl._utils.errors import MarlError, caution
from marl.config.plan import Plan
from marl.learners import Learner
from marl.networks.custom import CustomNetworks, Network
from marl.networks.spec import GRU_SIZE, NetworkSpec
from marl.policies.base import PolicyNet
from marl.policies.build import BUILT_IN, Classes, build_policy, class_name, policy_class
from marl.policies.factory import PlayerFactory, is_run
from marl.settings.learners import NetworkSettings
from marl_envs.batch import Batch, Group

COPIED = {"hidden", "layer_norm", "share_weights", "dueling", "win_chance", "greedy"}
FREE = {"greedy", "burn_in", "residual"}  # `init_from` may differ in these


def initial_policies(plan: Plan, factory: PlayerFactory) -> dict[str, PolicyNet]:
    """By group: new weights, or those of the run that `init_from` names."""
    nets, batch = dict[str, PolicyNet](), factory.batch
    for trainer in plan.jobs:
        for group in trainer.groups:
            settings = plan.learners[group.name]
            classes = users_classes(trainer.kind, settings)
            spec = _spec(plan, batch, group, policy_class(trainer.kind), classes)
            net = build_policy(group, spec, batch.groups, classes)
            _warn_of_mixing(net)
            if settings.init_from:
                _start_from(settings.init_from, net, factory)
            for earlier in nets.values():
                _tie(net, earlier)
            nets[group.name] = net
    return nets


def users_classes(learner: type[Learner], settings: Any) -> Classes:
    """By role, those that a group's policy is made of."""
    names = {role: getattr(settings, role, None) or "" for role in ("network", "encoder")}
    found = {role: user_code.resolve(n) for role, n in names.items() if user_code.is_code(n)}
    if names["encoder"] and not callable(found.get("encoder")):
        raise MarlError(f"encoder={names['encoder']} should be a class, such as file.py:Class")
    if names["encoder"] and names["network"] == "set":
        raise MarlError("your encoder would replace network=set: give only one of them")
    policy = policy_class(learner)
    return found if policy in BUILT_IN.values() else found | {"policy": policy}


def _spec(
    plan: Plan, batch: Batch, group: Group, policy: type[PolicyNet], classes: Classes
) -> NetworkSpec:
    settings, network = plan.learners[group.name], classes.get("network")
    names = {role: class_name(kind) for role, kind in classes.items()}
    for name in set(policy.saved_settings) - type(settings).model_fields.keys():
        raise MarlError(f"{policy.__name__}.saved_settings has {name!r}, but its learner has not")
    own = network.Settings.model_fields.keys() - Network.OWN if network else set()
    fields = settings.model_dump(include=COPIED) | {
        "kind": policy.kind,
        "policy": names.get("policy"),
        "custom_settings": settings.model_dump(mode="json", include={*own, *policy.saved_settings}),
    }
    if policy.reads_team:
        fields["teams"] = [team for team in batch.teams if set(team) & set(group.agents)]
    if policy.reads_afterstates:
        fields["afterstate_features"] = plan.contents.afterstates[group.name][0]
    elif isinstance(settings, NetworkSettings):
        fields |= {
            "frame_stack": settings.frame_stack,
            "action_repeat": settings.action_repeat,
            "network": "mlp" if network else settings.network,
            "custom": names.get("network"),
            "encoder": names.get("encoder"),
            "gru": min(settings.hidden[0], GRU_SIZE) if settings.rnn else 0,
            "burn_in": settings.burn_in if settings.legacy_lstm or settings.rnn or network else 0,
            "window": settings.window if settings.legacy_lstm else 0,
            # The encoder of a vector has no other weights to pretrain.
            "embedding": settings.hidden[0] if plan.run.practice_steps else 0,
        }
    return NetworkSpec(**fields)


def _start_from(run: str, net: PolicyNet, factory: PlayerFactory) -> None:
    if not is_run(run):
        raise MarlError(f"init_from={run!r} should be a run")
    source = factory.snapshot(run).net_for(net.group, factory.batch.groups)
    for (key, ours), (_, theirs) in zip(net.spec, source.spec, strict=True):
        if ours != theirs and key not in FREE:
            raise MarlError(f"init_from: that run has {key}={theirs}, but this one has {ours}")
    weights = source.state_dict()
    net.load_state_dict({key: weights[key] for key in net.state_dict()})


def _tie(net: PolicyNet, earlier: PolicyNet) -> None:
    """Policies of one class that read the same team have their module `shared` in common."""
    alike = type(net) is type(earlier) and net.team == earlier.team
    if alike and net.team and hasattr(net, "shared"):
        ours, theirs = (policy.get_submodule("shared") for policy in (net, earlier))
        if [p.shape for p in ours.parameters()] != [p.shape for p in theirs.parameters()]:
            raise MarlError(
                f"{earlier.group.name!r} and {net.group.name!r} share a module, "
                "so give them the same hidden and share_weights"
            )
        net.shared = theirs


def _warn_of_mixing(net: PolicyNet) -> None:
    body = getattr(net, "mlp", None)
    if isinstance(body, CustomNetworks) and body.mixes_agents():
        caution(
            f"{body.name} looks across agents, but it sees only those that share its weights, "
            "and cannot tell the living or its team: write a policy with reads_team = True"
        )
