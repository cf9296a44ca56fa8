"""Updates per second, against AgileRL and BenchMARL."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from speed_parts.contests import CONTESTS, module_of
from speed_parts.harness import OURS, Figures, Harness, Side

HIDDEN = 64
ROWS = 20_000  # in every side's replay
EPISODE = 25  # steps; a rollout holds as many minibatches
BATCHES = (256, 1024)
CASES = [(3, shared, batch) for batch in BATCHES for shared in (True, False)] + [(12, True, 1024)]
PEERS = ("AgileRL", "BenchMARL")
MADDPG_NOTE = (
    "MADDPG: two hidden layers of 64, Adam, one-step returns and a joint critic. An update samples "
    "a batch, trains every network and moves the targets. AgileRL's critic takes the actions at its"
    " second layer, and it steps shared weights once for each agent. BenchMARL has no target actor,"
    " and gives one value for the team, not one for each agent. GFLOPS count only the matrix "
    "products that are needed. BLAS's rate, {peak:.0f} GFLOPS, is NumPy's or torch's."
)
OTHERS_NOTE = (
    "The same for three agents with shared weights. MASAC has continuous actions, and the others "
    "discrete ones. BenchMARL's QMIX has one-layer hypernetworks, and ours two. AgileRL's time "
    "includes its advantages, once in 100 updates, and it always clips gradients."
)


def of_maddpg(harness: Harness) -> Figures:
    table = []
    with _sides(harness) as sides:
        job = "speed_parts.ours:multiplying"
        products = {
            library: harness.timer(sides[OURS], job, library=library, size=1024)
            for library in ("numpy", "torch")
        }
        peak = max(harness.medians(products).values())
        for agents, shared, batch in CASES:
            rates = _rates(harness, sides, "maddpg", agents, shared, batch)
            flops = rates[OURS] * operations(agents, shared, batch)
            table.append(
                {
                    "Agents": agents,
                    "Weights": "shared" if shared else "separate",
                    "Batch": batch,
                    "Our updates a second": rates[OURS],
                    **{f"{peer}'s": rates[peer] for peer in PEERS},
                    "Times as fast as the faster peer": rates[OURS] / max(map(rates.get, PEERS)),
                    "Our GFLOPS": flops / 1e9,
                    "% of BLAS's rate": 100 * flops / peak,
                }
            )
    return {"table": table, "note": MADDPG_NOTE.format(peak=peak / 1e9)}


def of_others(harness: Harness) -> Figures:
    table = []
    with _sides(harness) as sides:
        for algo in (algo for algo in CONTESTS if algo != "maddpg"):
            (peer,) = CONTESTS[algo].peers
            for batch in harness.size(BATCHES, BATCHES[:1]):
                rates = _rates(harness, sides, algo, 3, True, batch)
                table.append(
                    {
                        "Algorithm": algo.upper(),
                        "Batch": batch,
                        "Our updates a second": rates[OURS],
                        "Peer": peer,
                        "Peer's updates a second": rates[peer],
                        "Times as fast": rates[OURS] / rates[peer],
                    }
                )
    return {"table": table, "note": OTHERS_NOTE}


def operations(agents: int, shared: bool, batch: int) -> int:
    """Floating-point operations in the matrix products that one MADDPG update needs.

    A gradient that is computed and not used earns nothing, such as that of the observations.
    """
    seen, action, h = 6 * agents, 5, HIDDEN
    # Multiplications for one agent in one row. A layer's forward pass, its weights' gradient
    # and its inputs' gradient each cost as many as it has weights.
    actor_rest, critic_rest = h * h + h * action, h * h + h  # after the first layer
    actor = seen * h + actor_rest
    context = (seen + action) * h * (1 if shared else agents)
    critic = (seen + action) * h + context + critic_rest
    target = actor + critic
    critic_step = 2 * critic + critic_rest
    actor_step = 2 * actor + actor_rest + critic + critic_rest + action * h
    return 2 * agents * batch * (target + critic_step + actor_step)


@contextmanager
def _sides(harness: Harness) -> Iterator[dict[str, Side]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(harness.side(name)) for name in (OURS, *PEERS)}


def _rates(
    harness: Harness, sides: dict[str, Side], algo: str, agents: int, shared: bool, batch: int
) -> dict[str, float]:
    contest = CONTESTS[algo]
    common = {"hidden": [HIDDEN, HIDDEN], "share_weights": shared, "batch_size": batch}
    common |= {"replay_size": ROWS, "grad_clip": None}
    job = "speed_parts.ours:updating" + "_on_policy" * contest.on_policy
    timers = {OURS: harness.timer(sides[OURS], job, **our_arguments(algo, agents, common))}
    task = {"algo": algo, "agents": agents, "continuous": contest.continuous, "settings": common}
    for peer in contest.peers:
        timers[peer] = harness.timer(sides[peer], f"{module_of(peer)}:updating", **task)
    return harness.medians(timers)


def our_arguments(algo: str, agents: int, common: dict[str, Any]) -> dict[str, Any]:
    """Turns off what the peers lack."""
    contest, rows = CONTESTS[algo], ROWS
    settings = common | {"optimizer": "adam", "lr": 1e-4, "network": "mlp"}
    settings |= {"layer_norm": False, "weight_decay": 0}
    if algo.startswith("ma"):
        settings |= {"critic": "joint"}
    if contest.on_policy:
        worlds = settings.pop("batch_size")
        rows = worlds * EPISODE
        del settings["replay_size"]
        # This rollout is longer than the steps that are made, so the learner leaves them alone.
        settings |= {"num_envs": worlds, "rollout_length": 2 * EPISODE, "minibatches": EPISODE}
    else:
        settings |= {"n_step": 1} | ({"actor_delay": 1} if contest.continuous else {})
    env_args = {"N": agents, "continuous_actions": contest.continuous}
    task = {"target": "marl/spread-v0", "algo": algo, "env_args": env_args}
    return task | {"rows": rows, "settings": settings}
