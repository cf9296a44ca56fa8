"""All that an algorithm is written with. The built-in ones import nothing else of this package."""

from marl._utils.errors import MarlError
from marl.learners.critic import Critic
from marl.learners.exploration import Noise, NoiseSettings
from marl.learners.joint import JointInputs
from marl.learners.learner import Learner, Needs, Setup
from marl.learners.off_policy import OffPolicyLearner
from marl.learners.on_policy import OnPolicyLearner
from marl.learners.targets import greedy_value, td_target
from marl.networks.custom import Network
from marl.networks.head import normal
from marl.networks.layers import MLP, Sharing
from marl.networks.normaliser import Normaliser, ReturnScale
from marl.networks.team import TeamEncoder
from marl.ops.calls import on_host
from marl.policies.actor import Actor, StochasticActor
from marl.policies.afterstate import AfterstateNet
from marl.policies.base import PolicyNet, PolicySetup
from marl.policies.q_network import QNetwork
from marl.replay.minibatch import Minibatch
from marl.settings.base import Values, rule, setting
from marl.settings.facts import Facts, power_of_two
from marl.settings.learners import (
    CentralisedSettings,
    OffPolicySettings,
    OnPolicySettings,
    ReplaySettings,
)
from marl.settings.schedules import Chance, Schedule, line
from marl.spaces.inputs import Decision, Inputs
from marl_envs.batch import Group

__all__ = [
    "MLP",
    "Actor",
    "AfterstateNet",
    "CentralisedSettings",
    "Chance",
    "Critic",
    "Decision",
    "Facts",
    "Group",
    "Inputs",
    "JointInputs",
    "Learner",
    "MarlError",
    "Minibatch",
    "Needs",
    "Network",
    "Noise",
    "NoiseSettings",
    "Normaliser",
    "OffPolicyLearner",
    "OffPolicySettings",
    "OnPolicyLearner",
    "OnPolicySettings",
    "PolicyNet",
    "PolicySetup",
    "QNetwork",
    "ReplaySettings",
    "ReturnScale",
    "Schedule",
    "Setup",
    "Sharing",
    "StochasticActor",
    "TeamEncoder",
    "Values",
    "greedy_value",
    "line",
    "normal",
    "on_host",
    "power_of_two",
    "rule",
    "setting",
    "td_target",
]
