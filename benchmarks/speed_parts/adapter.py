"""What the loop costs an external environment."""

from collections.abc import Iterator
from itertools import cycle

from speed_parts.harness import Figures, Harness

ENV = "mpe/simple_spread-v4"
NOTE = (
    f"Steps per second of {ENV}, in one process. Our loop has learning off: it draws random "
    "actions, steps its default number of worlds and fills the replay. The plain loop steps one "
    "world with actions drawn beforehand, or with `action_space.sample()` as it goes."
)


def measure(harness: Harness) -> Figures:
    table = []
    with harness.side() as ours, harness.side() as plain:
        for continuous in (False, True):
            run = {"target": ENV, "env_args": {"continuous_actions": continuous}, "settings": {}}
            timers = {"ours": harness.timer(ours, "speed_parts.ours:collecting", **run)}
            for name, ahead in (("bare", True), ("sampling", False)):
                job = "speed_parts.adapter:bare_loop"
                timers[name] = harness.timer(plain, job, continuous=continuous, ahead=ahead)
            rates = harness.medians(timers, rounds=9)
            table.append(
                {
                    "Actions": "continuous" if continuous else "discrete",
                    "Worlds": ours.call("speed_parts.ours:planned", **run)["num_envs"],
                    "Our loop, steps a second": rates["ours"],
                    "Plain loop with actions ready": rates["bare"],
                    "Plain loop that draws actions": rates["sampling"],
                    "Our speed as % of the faster": 100
                    * rates["ours"]
                    / max(rates["bare"], rates["sampling"]),
                }
            )
    return {"table": table, "note": NOTE}


def bare_loop(continuous: bool, ahead: bool) -> Iterator[int]:
    import mpe2  # noqa: F401 (registers its ids)
    import pettingzoo

    env = pettingzoo.make("parallel", ENV, continuous_actions=continuous)
    env.reset(seed=0)

    def draw() -> dict[str, object]:
        return {agent: env.action_space(agent).sample() for agent in env.possible_agents}

    for actions in cycle([draw() for _ in range(100)]) if ahead else iter(draw, None):
        if not env.agents:
            env.reset()
        env.step(actions)
        yield 1
