"""Run folders of every format act as they did when they were saved, load whole and resume."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import formats
import marl


@pytest.mark.parametrize("name", formats.NAMES)
def test_the_policy_acts_as_it_did(name):
    assert formats.actions(name) == pytest.approx(formats.expected(name)["actions"], abs=1e-3)


@pytest.mark.parametrize("name", formats.NAMES)
def test_a_checkpoint_loads_whole_and_learning_goes_on(name, tmp_path, no_curves):
    run = shutil.copytree(formats.FIXTURES / name, tmp_path / "run")
    old, before = (load_file(run / f"{file}.safetensors") for file in ("checkpoint", "last"))
    last = marl.open_run(run).metrics[-1]

    def stop(*_):
        raise KeyboardInterrupt

    # A run that is stopped before its first step saves just what it has loaded.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("marl.training.session.Session._train", stop)
        marl.resume(run, last["steps"] + 32, quiet=True, **formats.code(name))
    saved = b"".join(x.tobytes() for x in load_file(run / "checkpoint.safetensors").values())
    learnt = [key for key in old if "learner." in key or "replay/columns/obs" in key]
    assert len(learnt) > 10
    assert [key for key in learnt if old[key].tobytes() not in saved] == []

    row = marl.resume(run, last["steps"] + 32, quiet=True, **formats.code(name)).metrics[-1]
    assert row["steps"] >= last["steps"] + 32 and row["updates"] > last["updates"]
    after = load_file(run / "last.safetensors")
    assert any(not np.array_equal(after[key], before[key]) for key in before.keys() & after.keys())
