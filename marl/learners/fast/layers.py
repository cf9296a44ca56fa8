"""`MLP` and the critic's contexts in NumPy, on the same memory, each with its backward pass."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from marl.learners.fast.kernels import activate, deactivate, fan_out, sum_of_others
from marl.learners.optimiser import Optimiser, parts
from marl.networks.critic import Critic, JointContext, PooledContext
from marl.networks.stacked import MLP, Linear
from marl_envs.batch import Array


class Weights:
    """A parameter, and its place in the gradient of the optimiser that trains it, if any."""

    def __init__(self, parameter: Tensor, optimiser: Optimiser) -> None:
        self.value = parameter.detach().numpy()
        slopes = parts(optimiser.gradient, optimiser.parameters)
        for trained, slope in zip(optimiser.parameters, slopes, strict=True):
            if trained is parameter:
                self.slope = slope.numpy()


class Layer:
    """x W + b, on `[agent, batch, unit]`. It remembers its latest call for `backward`."""

    def __init__(self, module: MLP | Linear, optimiser: Optimiser, relu: bool) -> None:
        self.weight, self.bias = Weights(module.weight, optimiser), Weights(module.bias, optimiser)
        self.relu = relu

    def forward(self, x: Array, context: Array | None = None) -> Array:
        self.x = _stacked(x, self.weight.value)
        y: Array = (self.x @ self.weight.value).reshape(*x.shape[:2], -1)
        if context is not None:
            y += context
        self.y = _stacked(y, self.bias.value)
        activate(self.y, self.bias.value, 0.0 if self.relu else -np.inf)
        return y

    def backward(self, slope: Array, train: bool) -> None:
        """Turns `slope` into that of the sum x W + b, in place, and fills in the weights'."""
        if self.relu:
            deactivate(_stacked(slope, self.y), self.y, self.bias.slope)
        elif train:
            by_bias = _stacked(slope, self.y)
            np.matmul(np.ones((1, by_bias.shape[1]), np.float32), by_bias, out=self.bias.slope)
        if train:
            np.matmul(self.x.mT, _stacked(slope, self.x), out=self.weight.slope)

    def input_slope(self, slope: Array, first: int = 0) -> Array:
        """After `backward`: the slope of the inputs from `first` on."""
        weight, stacked = self.weight.value[:, first:], _stacked(slope, self.x)
        found = (
            fan_out(stacked, weight) if slope.shape[2] == 1 and not first else stacked @ weight.mT
        )
        return found.reshape(*slope.shape[:2], -1)


class Dense:
    def __init__(self, mlp: MLP, optimiser: Optimiser) -> None:
        *hidden, last = _linears(mlp.layers)
        self.first = Layer(mlp, optimiser, relu=True)
        self.rest = [Layer(x, optimiser, x is not last) for x in (*hidden, last)]

    def forward(self, x: Array, context: Array | None = None) -> Array:
        x = self.first.forward(x, context)
        for layer in self.rest:
            x = layer.forward(x)
        return x

    def backward(self, slope: Array, train: bool = True) -> Array:
        """From the slope of the output to that of the first layer's sum, and so of the context."""
        for layer in reversed(self.rest):
            layer.backward(slope, train)
            slope = layer.input_slope(slope)
        self.first.backward(slope, train)
        return slope


class Joint:
    def __init__(self, module: JointContext, optimiser: Optimiser) -> None:
        self.weight, self.shared = Weights(module.weight, optimiser), module.shared
        self.others, self.mates = module.others.numpy(), module.mates

    def forward(self, groups: Sequence[Array]) -> Array:
        weight, own = self.weight.value, groups[0]
        if not self.shared:
            self.joint = _side_by_side(groups)
            return np.asarray(self.joint @ (weight * self.others))
        self.own, self.rest = own, _side_by_side(groups[1:]) if groups[1:] else None
        context: Array = own @ weight[0, : self.mates].reshape(len(own), own.shape[2], -1)
        sum_of_others(context)
        if self.rest is not None:
            context += self.rest @ weight[0, self.mates :]
        return context

    def backward(self, slope: Array) -> None:
        found = self.weight.slope
        if not self.shared:
            np.matmul(self.joint.T, slope, out=found)
            found *= self.others
            return
        if self.rest is not None:
            found[0, self.mates :] = self.rest.T @ slope.sum(0)
        sum_of_others(slope)  # it is its own transpose
        found[0, : self.mates] = (self.own.mT @ slope).reshape(self.mates, -1)


class Pooled:
    def __init__(self, module: PooledContext, optimiser: Optimiser) -> None:
        self.embeddings = [Layer(x, optimiser, relu=True) for x in _linears(module.embeddings)]
        self.out = Layer(module.out, optimiser, relu=False)

    def forward(self, groups: Sequence[Array]) -> Array:
        own, *rest = (layer.forward(x) for layer, x in zip(self.embeddings, groups, strict=True))
        self.sizes = [len(x) for x in groups]
        means = [_mean_of_mates(own), *(np.broadcast_to(x.mean(0), own.shape) for x in rest)]
        return self.out.forward(np.concatenate(means, -1))

    def backward(self, slope: Array) -> None:
        self.out.backward(slope, train=True)
        own, *rest = np.split(self.out.input_slope(slope), len(self.sizes), -1)
        self.embeddings[0].backward(_mean_of_mates(own), train=True)
        for layer, size, part in zip(self.embeddings[1:], self.sizes[1:], rest, strict=True):
            layer.backward(np.repeat(part.sum(0, keepdims=True) / size, size, 0), train=True)


class FastCritic:
    def __init__(self, critic: Critic, optimiser: Optimiser) -> None:
        self.mlp = Dense(critic.mlp, optimiser)
        self.around: Joint | Pooled | None = None
        if isinstance(critic.around, JointContext):
            self.around = Joint(critic.around, optimiser)
        elif isinstance(critic.around, PooledContext):
            self.around = Pooled(critic.around, optimiser)

    def context(self, own: Array, others: Sequence[Array]) -> Array | None:
        return self.around.forward([own, *others]) if self.around else None

    def value(self, own: Array, others: Sequence[Array]) -> Array:
        """`own` holds the group's features and actions side by side."""
        return self.mlp.forward(own, self.context(own, others))[..., 0]

    def backward(self, slope: Array) -> None:
        slope = self.mlp.backward(slope[..., None])
        if self.around:
            self.around.backward(slope)


def loss_and_slope(errors: Array, weights: Array, kind: str) -> tuple[float, Array]:
    """`td_loss`, and its slope in each estimate."""
    slope = errors.clip(-1, 1) if kind == "huber" else errors
    weighted = slope * weights
    return float(np.vdot(weighted, errors - slope / 2)), weighted


def _linears(modules: nn.ModuleList) -> list[Linear]:
    return [module for module in modules if isinstance(module, Linear)]


def _stacked(x: Array, like: Array) -> Array:
    """Agents that share a weight become one long batch."""
    return x.reshape(len(like), -1, x.shape[2])


def _side_by_side(groups: Sequence[Array]) -> Array:
    return np.concatenate([agent for x in groups for agent in x], 1)


def _mean_of_mates(x: Array) -> Array:
    mean: Array = np.ascontiguousarray(x / max(len(x) - 1, 1))
    sum_of_others(mean)
    return mean
