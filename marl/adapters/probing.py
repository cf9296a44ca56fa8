"""Finds out, once for each environment, which API it has and who plays in it."""

from contextlib import ExitStack
from typing import Any

import gymnasium

from marl._utils.errors import EnvError, MarlError
from marl.adapters.agents import AgentSpec, Api, agent_spec_for, spaces_of
from marl.adapters.checks import warn_of_habits
from marl.adapters.copies import adapter_for
from marl.adapters.failures import ANY_ERROR, close_quietly, env_error
from marl.adapters.joint import JointEnv, pays_each_agent
from marl.adapters.own import OwnBatch
from marl.adapters.simulators import SimulatorBatch
from marl.adapters.spec import EnvSpec
from marl.adapters.vector import VectorBatch
from marl.adapters.vmas import VmasBatch
from marl_envs.batch import Batch

SIMULATORS: dict[Api, type[SimulatorBatch]] = {
    "batch": OwnBatch,
    "vector": VectorBatch,
    "vmas": VmasBatch,
}


def find_agents(env_spec: EnvSpec) -> AgentSpec:
    with ExitStack() as stack:
        env, twin = env_spec.make(), env_spec.make()
        if getattr(twin, "unwrapped", twin) is getattr(env, "unwrapped", env):
            raise MarlError(
                f"{env_spec.name} returns the same environment twice: make a new one each call"
            )
        for copy in env, twin:
            stack.callback(close_quietly, copy)
        try:
            return _describe(env_spec, env, twin)
        except (MarlError, EnvError) as error:
            raise type(error)(f"{env_spec.name}: {error}") from None
        except ANY_ERROR as error:
            raise env_error(error, f"{env_spec.name} failed as it began") from error


def _describe(env_spec: EnvSpec, env: Any, twin: Any) -> AgentSpec:
    if isinstance(env, Batch):
        return OwnBatch.describe(env)
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorBatch.describe(env)
    if hasattr(env, "reset_at"):
        return VmasBatch.describe(env)
    joint = isinstance(env, gymnasium.Env) and pays_each_agent(env)
    world, other = (adapter_for(JointEnv(copy) if joint else copy) for copy in (env, twin))
    spaces, metadata = spaces_of(world), getattr(world.env, "metadata", None)
    agent_spec = agent_spec_for(spaces, metadata, "joint" if joint else "copies", world.turn_based)
    if not env_spec.failures.limit:  # or it might crash this process
        warn_of_habits(world, other)
    return agent_spec
