"""Runs exported files beside `policy.act`, on inputs that are built as the manual describes."""

import numpy as np
import onnxruntime

from marl.spaces.actions import ActionCodec
from marl.spaces.nested import noted
from marl.spaces.observations import ObservationCodec


class Exported:
    """One group's file, with the memory that its user must keep."""

    def __init__(self, path, group, others=()):
        self.session, self.group, self.others = onnxruntime.InferenceSession(path), group, others
        self.shapes = {given.name: given.shape for given in self.session.get_inputs()}
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.seen = []
        self.state = np.zeros((1, *self.shapes.get("state", [1])[1:]), np.float32)

    def __call__(self, observations, masks=None):
        """Every output, by name and for each agent. An agent without an observation is dead."""
        self.seen.append(rows(self.group, observations))
        times = np.arange(len(self.seen) - self.shapes["observations"][2], len(self.seen)).clip(0)
        inputs = {
            "observations": np.stack([self.seen[time] for time in times], 1)[None],
            "masks": np.ones(self.shapes.get("masks", [1])[1:], bool)[None]
            if masks is None
            else masks[None],
            "depth": np.full((1, self.group.size), len(self.seen)),
            "state": self.state,
            "alive": alive(self.group, observations),
        }
        for other in self.others:
            inputs[f"observations.{other.name}"] = rows(other, observations)[None, :, None]
            inputs[f"alive.{other.name}"] = alive(other, observations)
        values = self.session.run(None, {name: inputs[name] for name in self.shapes})
        found = dict(zip(self.outputs, values, strict=True))
        self.state = found.get("next_state")
        return {name: dict(zip(self.group.agents, x[0], strict=True)) for name, x in found.items()}


def rows(group, observations):
    """The row of a dead agent is nonsense, which must not matter."""
    codec = ObservationCodec(noted(group.observation_space, image_size=None))
    found = np.full((group.size, codec.size), 77, np.float32)
    for seat, agent in enumerate(group.agents):
        if agent in observations:
            codec.encode(observations[agent], row := np.zeros(codec.length, codec.dtype))
            found[seat] = codec.widen(row)
    return found


def alive(group, observations):
    return np.array([[agent in observations for agent in group.agents]])


def assert_agrees(path, policy, group, episodes=4, decisions=4):
    """On made-up episodes, the file gives the actions or the probabilities that `policy` does."""
    rng, codec = np.random.default_rng(0), ActionCodec(group.action_space)
    (space := ObservationCodec(group.observation_space).space).seed(0)
    net, branches = policy._snapshot.nets[group.name], len(codec.branches)
    for _ in range(episodes):
        graph = Exported(path, group)
        policy.reset()
        for _ in range(decisions):
            observations = {agent: space.sample() for agent in group.agents}
            masks = rng.random((group.size, codec.discrete)) < 0.5
            masks[:, codec.firsts + rng.integers(codec.branches or 1)] = True
            infos = {a: {"action_mask": m} for a, m in zip(group.agents, masks, strict=True)}
            found, wanted = graph(observations, masks), policy.probabilities(observations, infos)
            for _ in range(net.repeat):
                actions = policy.act(observations, infos)
            for agent, action in actions.items():
                played, first = codec.encode(action), 0
                played[:branches] += codec.starts
                if "probabilities" in found:  # the samples themselves cannot be compared
                    first = branches
                    np.testing.assert_allclose(
                        found["probabilities"][agent], wanted[agent], atol=1e-3
                    )
                np.testing.assert_allclose(
                    found["actions"][agent][first:], played[first:], atol=2e-3
                )
