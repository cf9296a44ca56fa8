"""The policy network with which a group begins training."""

from marl._utils.errors import MarlError
from marl.config.plan import Job, Plan
from marl.learners.build import network_spec
from marl.policies.base import PolicyNet, UserClasses
from marl.policies.build import build_policy
from marl.policies.factory import PlayerFactory, is_run
from marl_envs.batch import Group

FREE = {"greedy", "burn_in"}  # `init_from` may differ in these, which change no weight


def initial_policy(plan: Plan, job: Job, group: Group, factory: PlayerFactory) -> PolicyNet:
    """New weights, or those of the run that `init_from` names."""
    settings, network = plan.learners[group.name], plan.networks[group.name]
    features = plan.contents.afterstates.get(group.name, (0,))[0]
    pretrained = plan.run.practice_steps > 0
    spec = network_spec(
        job.kind.policy_kind, settings, network, plan.config.encoder, pretrained, features
    )
    net = build_policy(group, spec, UserClasses(factory.encoder, network))
    if not settings.init_from:
        return net
    if not is_run(settings.init_from):
        raise MarlError(f"init_from={settings.init_from!r} should be a run")
    source = factory.snapshot(settings.init_from).net_for(group)
    for (key, ours), (_, theirs) in zip(spec, source.spec, strict=True):
        if ours != theirs and key not in FREE:
            raise MarlError(f"init_from: that run has {key}={theirs}, but this one has {ours}")
    net.load_state_dict(source.state_dict())
    return net
