"""Each shipped policy still earns its published figure."""

import json
from pathlib import Path

import pytest

import marl
from marl._utils import bundle
from marl_envs.catalog import CATALOG

SCORES = Path(__file__).parents[1] / "results" / "scores"
# Episodes, the figure, and about three standard errors of it.
TRIALS = {
    "spread": (500, "return/agent", 0.4),
    "speaker_listener": (500, "target_reached", 0.05),
    "tag": (1000, "touches", 0.3),
    "adversary": (1000, "return/adversary", 1.5),
    "push": (1000, "return/agent", 0.8),
    "crypto": (1000, "return/bob", 2.5),
    "tennis": (64, "hits", 5),
    "racing": (16, "lap_completed", 0.1),
    "flappy": (32, "pipes", 15),
    "foraging": (500, "collected", 0.03),
    "warehouse": (32, "deliveries", 3),
    "settlers": (300, "win_rate", 0.09),
    "kitchen": (32, "mean_return", 15),
    "connect_four": (100, "win_rate", 0.05),
    "battle": (300, "won", 0.08),
}
SHIPPED = [*CATALOG, *bundle.OUTSIDE]


@pytest.mark.parametrize("env", SHIPPED)
def test_the_published_figure(env):
    name = env.partition("/")[2].rpartition("-")[0]
    episodes, figure, tolerance = TRIALS[name]
    against = {"settlers": "scripted", "connect_four": "random"}.get(name)
    result = marl.evaluate(bundle.shipped_policy(env), episodes, against)
    found = result | result["stats"]
    if figure.startswith("return/"):
        returns = [
            v for agent, v in result["returns"].items() if f"return/{agent}".startswith(figure)
        ]
        found[figure] = sum(returns) / len(returns)
    page, row = ("coplay", 1) if name == "kitchen" else (name, 0)
    published = json.loads((SCORES / f"{page}.json").read_text())[row]["figures"]
    published = published["With itself" if name == "kitchen" else figure]
    assert found[figure] == pytest.approx(published, abs=tolerance)


def test_they_are_small():
    assert sum(bundle.shipped_policy(env).stat().st_size for env in SHIPPED) < 5e6
