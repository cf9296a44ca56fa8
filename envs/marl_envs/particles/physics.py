"""The kernels that every particle task shares.

Worlds are the last axis of the state, so the innermost loops are long and run on vectors.
"""

from math import exp, log1p, sqrt

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel

STAY, LEFT, RIGHT, DOWN, UP = range(5)
MOVES = 5

TIME_STEP = 0.1
DAMPING = 0.25
STIFFNESS = 100.0
SOFTNESS = 0.001  # the distance over which a contact sets in
CONTACT_RANGE = 36 * SOFTNESS  # across a wider gap the force is lost in rounding


@kernel
def push_continuous(actions: Array, thrust: float, force: Array) -> None:
    """Sets `force[agent, axis, world]` from efforts `actions[world, agent, move]`."""
    for agent in range(actions.shape[1]):
        for w in range(actions.shape[0]):
            force[agent, 0, w] = thrust * (actions[w, agent, RIGHT] - actions[w, agent, LEFT])
            force[agent, 1, w] = thrust * (actions[w, agent, UP] - actions[w, agent, DOWN])


@kernel
def push_discrete(actions: Array, thrust: float, force: Array) -> None:
    """Sets `force[agent, axis, world]` from moves `actions[world, agent]`."""
    for agent in range(actions.shape[1]):
        for w in range(actions.shape[0]):
            move = actions[w, agent]
            force[agent, 0, w] = thrust * (int(move == RIGHT) - int(move == LEFT))
            force[agent, 1, w] = thrust * (int(move == UP) - int(move == DOWN))


@kernel
def collide(position: Array, radius: Array, solid: Array, force: Array) -> None:
    """Adds contact forces to the agents, which are the first bodies. Landmarks never move."""
    agents, _, worlds = force.shape
    for a in range(agents):
        for b in range(a + 1, len(position)):
            if not (solid[a] and solid[b]):
                continue
            touching = radius[a] + radius[b]
            near = (touching + CONTACT_RANGE) ** 2
            for w in range(worlds):
                x, y = position[a, 0, w] - position[b, 0, w], position[a, 1, w] - position[b, 1, w]
                square = x * x + y * y
                if square >= near or square == 0:
                    continue
                distance = sqrt(square)
                depth = (touching - distance) / SOFTNESS
                if depth * SOFTNESS < CONTACT_RANGE:  # any deeper, softplus changes nothing
                    depth = log1p(exp(depth))
                strength = STIFFNESS * SOFTNESS * depth / distance
                force[a, 0, w] += strength * x
                force[a, 1, w] += strength * y
                if b < agents:
                    force[b, 0, w] -= strength * x
                    force[b, 1, w] -= strength * y


@kernel
def integrate(position: Array, velocity: Array, force: Array, top_speed: Array) -> None:
    """Moves every agent by its old velocity, then damps, accelerates and limits that."""
    agents, axes, worlds = force.shape
    for a in range(agents):
        for axis in range(axes):
            place, speed, push = position[a, axis], velocity[a, axis], force[a, axis]
            for w in range(worlds):
                place[w] += speed[w] * TIME_STEP
                speed[w] = speed[w] * (1 - DAMPING) + push[w] * TIME_STEP
        if top_speed[a] < np.inf:
            x, y, limit = velocity[a, 0], velocity[a, 1], top_speed[a]
            for w in range(worlds):
                share = limit / max(limit, sqrt(x[w] * x[w] + y[w] * y[w]))
                x[w] *= share
                y[w] *= share


@kernel
def distances(these: Array, those: Array) -> Array:
    """`[this, that, world]` between two sets of positions `[body, axis, world]`."""
    result = np.empty((len(these), len(those), these.shape[2]))
    for a in range(len(these)):
        for b in range(len(those)):
            for w in range(these.shape[2]):
                x, y = these[a, 0, w] - those[b, 0, w], these[a, 1, w] - those[b, 1, w]
                result[a, b, w] = sqrt(x * x + y * y)
    return result


@kernel
def observe(table: Array, terms: Array, observations: Array) -> None:
    """Sets each `observations[world, feature]` to the difference of the rows `terms[feature]`."""
    # This is a transpose, which costs a store for each value. So it works on blocks that fit the
    # cache and, if there is an even number of features, moves two of them as one 8-byte word.
    worlds, block = len(observations), 64
    pairs = np.empty(2 * block, np.float32)
    words = pairs.view(np.int64)
    for start in range(0, worlds, block):
        stop = min(start + block, worlds)
        seen = observations[start:stop]
        if len(terms) % 2:
            for feature, (a, b) in enumerate(terms):
                x, x0 = table[a, start:stop], table[b, start:stop]
                for w in range(len(seen)):
                    seen[w, feature] = x[w] - x0[w]
            continue
        wide = seen.view(np.int64)
        for pair in range(len(terms) // 2):
            i, j = 2 * pair, 2 * pair + 1
            x, x0 = table[terms[i, 0], start:stop], table[terms[i, 1], start:stop]
            y, y0 = table[terms[j, 0], start:stop], table[terms[j, 1], start:stop]
            for w in range(len(seen)):
                pairs[2 * w], pairs[2 * w + 1] = x[w] - x0[w], y[w] - y0[w]
            for w in range(len(seen)):
                wide[w, pair] = words[w]
