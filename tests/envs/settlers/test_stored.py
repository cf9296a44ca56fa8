"""What was stored before the features were gathered and counter-offers were added."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import marl
from envs.settlers.players import with_bots
from envs.settlers.table import ID
from marl.policies.saved import SavedPolicy
from marl_envs import make_batch

FIXTURES = Path(__file__).parents[2] / "fixtures"
ARGUMENTS = {
    "plain": {"afterstates": True},
    "extra": {"extra_features": True},
    "trading": {"afterstates": True, "trading": True},
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_old_policies_read_the_same_numbers(name):
    """The fixture holds each feature's sum over these games, as release 0.2 played them."""
    sums = json.loads((FIXTURES / "settlers-features.json").read_text())[name]
    game, rng, total = make_batch(ID, 4, seed=0, **ARGUMENTS[name]), np.random.default_rng(0), 0
    game.reset()
    for _ in range(700):
        step = game.step({"player": with_bots(game, rng, np.arange(4) > 0)})
        total += step.afterstates["player"].sum(0, dtype=float)
    assert total[: len(sums)] == pytest.approx(sums, abs=0.05)
    assert len(total) == len(sums) or name == "trading"


def test_a_run_with_trading_resumes(tmp_path, no_curves):
    folder = shutil.copytree(FIXTURES / "settlers-trading-run", tmp_path / "run")
    run = marl.resume(folder, steps=200, quiet=True)
    assert SavedPolicy.load(run.folder / "last.safetensors").steps >= 200
