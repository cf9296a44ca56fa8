"""Tiny runs, for the tests of what surrounds the loop."""

from pathlib import Path

import marl
import toys
from marl.storage.folder import Folder

OFF_POLICY = ("batch_size", "update_every", "warmup_steps")


def train(
    out,
    target="marl/spread-v0",
    steps=400,
    algo=None,
    env_args=None,
    seed=0,
    callbacks=None,
    **settings,
):
    quick = toys.QUICK
    if "rollout_length" in settings:  # on-policy
        quick = {k: v for k, v in quick.items() if k not in OFF_POLICY}
    return marl.train(
        target,
        algo,
        env_args,
        quick | settings,
        seed,
        steps,
        out=out,
        callbacks=callbacks,
        quiet=True,
    )


def outcome(folder):
    """Everything about a run that no clock affects."""
    rows = [
        {k: v for k, v in row.items() if not k.startswith("seconds")}
        for row in Folder(Path(folder)).read_metrics()
    ]
    return rows, *(Path(folder, f"{which}.safetensors").read_bytes() for which in ("best", "last"))
