import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import marl
from marl import compare
from marl.studies.options import Method, combinations, list_methods
from marl.studies.study import read_study, verdict
from studies.helpers import (
    SPREAD,
    TINY,
    TINY_FLAGS,
    exit_code,
    same_weights,
    wait_for,
    written,
)

QUICK = {"seeds": 1, "steps": 40, "settings": TINY, "episodes": 4, "report": False}


def test_a_grid_gives_a_run_for_each_method_and_seed(spread, tmp_path):
    assert {method: len(runs) for method, runs in spread.scores().items()} == {
        "maddpg": 3,
        "ddpg": 3,
    }
    assert (spread.folder / "report.html").exists()
    run = spread.finished()["ddpg"][2]
    alone = marl.train("spread", "ddpg", settings=TINY, seed=2, steps=400, out=tmp_path, quiet=True)
    assert same_weights(spread.folder / run.folder, alone)
    assert not same_weights(spread.folder / spread.runs[0].folder, alone)
    # The episodes that picked the best snapshot are not those that score it.
    assert run.scores["score"] not in [row["mean_return"] for row in alone.metrics]


def test_the_last_lines_say_whom_the_best_method_clearly_beats():
    scores = {"a": [7, 8, 9, 10, 11], "b": [6, 7.5, 8.5, 9.5, 10.5], "c": [1, 2, 3, 4, 5]}
    assert verdict(scores) == ["a clearly beats c.", "These seeds do not show that a beats b."]
    assert verdict({"a": scores["a"]}) == []


def test_the_second_call_trains_nothing(spread, tmp_path, capsys):
    out = shutil.copytree(spread.folder, tmp_path / "moved")
    before = written(out)
    assert exit_code(*SPREAD, "--out", out) == 0
    assert written(out) == before
    assert "6 finished, 0 to train" in capsys.readouterr().out


def test_one_worker_process_serves_every_run(bidding):
    pids = {pid for pids in bidding.scores(measure="stats/pid").values() for pid in pids}
    assert len(pids) == 1 and pids != {os.getpid()}


def test_methods_with_different_code_keep_a_worker_each(bid, real_workers, tmp_path):
    methods = ["random", bid.replace("bid.py:Bid", "bidders.py:timid")]
    study = compare(bid, methods, out=tmp_path, **QUICK | {"seeds": 3})
    first, second = map(set, study.scores(measure="stats/pid").values())
    assert len(first) == len(second) == 1 and first != second


def test_only_the_same_request_is_reused(bid, tmp_path):
    table, script, out = tmp_path / "table.txt", tmp_path / "my_bid.py", tmp_path / "out"
    table.write_text("1")
    script.write_text(
        f"import marl\ns = marl.Scenario({bid!r}, env_args={{'table': {str(table)!r}}})"
    )

    def folder(target=script, method="a", **changes):
        study = compare(target, methods={method: {"algo": "dqn"}}, out=out, **QUICK | changes)
        (run,) = read_study(out).runs  # those that left the grid are not in it
        assert run.scores and not study.failed
        return out / run.folder

    first = folder()
    trained = written(out)[first / "last.safetensors"]
    assert folder(method="renamed") == folder(episodes=6) == first
    assert json.loads((first / "scores.json").read_text())["scoring"]["episodes"] == 6
    assert written(out)[first / "last.safetensors"] == trained

    inherited = marl.Scenario(bid, env_args={"table": str(table)}, settings={"gamma": 0.5})
    others = [folder(inherited), folder(steps=44), folder(first_seed=7)]
    table.write_text("2")
    assert len({first, *others}) == 4 and folder() == first
    (old,) = set(out.glob("runs/*")) - {first, *others}  # it is trained again, and the old is kept
    files = written(out)
    assert files[old / "last.safetensors"] == trained != files[first / "last.safetensors"]


def test_a_run_that_was_extended_by_hand_is_set_aside(bid, tmp_path):
    run = tmp_path / compare(bid, "dqn", out=tmp_path, **QUICK).runs[0].folder
    marl.resume(run, steps=80, quiet=True)
    compare(bid, "dqn", out=tmp_path, keep_checkpoints=False, **QUICK)
    configs = sorted(tmp_path.glob("runs/*/config.json"))
    assert [json.loads(path.read_text())["steps"] for path in configs] == [40, 80]
    assert not list(run.glob("checkpoint*"))


def test_a_failed_run_or_a_killed_worker_stops_no_other(bid, real_workers, tmp_path, capsys):
    bots = Path(bid.rpartition(":")[0]).with_name("bidders.py")
    words = ["compare", bid, "--seeds", 1, "--steps", 40, "--episodes", 4, "--out", tmp_path]
    for bot in ("raises", "dies", "timid"):
        words += ["--algo", f"left=dqn,right={bots}:{bot}"]
    bots.with_name("broken").touch()
    try:
        assert exit_code(*words, *TINY_FLAGS) == 1
    finally:
        bots.with_name("broken").unlink()
    assert [run.scores is None for run in read_study(tmp_path).runs] == [True, True, False]
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "out of ideas" in text and "died (exit code -9)" in text

    assert exit_code(*words, *TINY_FLAGS) == 0
    assert "1 finished, 2 to train" in capsys.readouterr().out


def test_ctrl_c_saves_and_leaves_no_process_and_the_same_call_goes_on(tmp_path):
    call = QUICK | {
        "steps": 2400,
        "settings": TINY | {"evaluations": 20},
        "out": str(tmp_path / "s"),
    }
    script = tmp_path / "unguarded.py"  # a worker that imported it would find the study locked
    script.write_text(f"from marl import compare\ncompare('spread', **{call!r})")
    with psutil.Popen(
        [sys.executable, script], start_new_session=True, stderr=subprocess.DEVNULL
    ) as process:
        try:
            (metrics,) = wait_for(lambda: list(tmp_path.glob("s/runs/*/metrics.csv")))
            children = process.children(recursive=True)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            if process.is_running():
                process.kill()
    assert children and not any(child.is_running() for child in children)
    assert metrics.with_name("checkpoint.safetensors").exists()
    assert read_study(tmp_path / "s").runs[0].scores is None

    begun = metrics.read_text()
    (run,) = compare("spread", **call).runs
    assert run.scores and metrics.parent.match(run.folder)
    assert (
        metrics.read_text().splitlines()[1].split(",")[:2] == begun.splitlines()[1].split(",")[:2]
    )
    whole = marl.train(
        "spread", settings=call["settings"], steps=2400, out=tmp_path / "w", quiet=True
    )
    assert same_weights(metrics.parent, whole)


def test_a_sweep_is_every_combination():
    sweep = combinations({"gamma": [0.9], "hidden": [[8], [8, 8]]}, None)
    methods = list_methods(["dqn", "ddpg"], {"Bot": "scripted"}, sweep)
    assert len(methods) == 5 and methods[4] == Method("Bot", "scripted")
    assert methods[3] == Method(
        "ddpg gamma=0.9 hidden=[8,8]", "ddpg", {"gamma": 0.9, "hidden": [8, 8]}
    )


def test_an_upgrade_trains_again_and_keeps_the_old_runs(bid, tmp_path, monkeypatch):
    (old,) = compare(bid, "dqn", out=tmp_path, **QUICK).runs
    monkeypatch.setattr("marl.studies.jobs._versions", lambda: ["later"])
    (new,) = compare(bid, "dqn", out=tmp_path, **QUICK).runs
    assert new.scores and new.folder != old.folder and (tmp_path / old.folder).exists()


def test_the_last_snapshot_can_be_scored_without_training_again(spread, tmp_path):
    out = shutil.copytree(spread.folder, tmp_path / "copy")
    call = {"steps": 400, "settings": TINY, "episodes": 8, "seeds": 3, "report": False}
    study = compare("spread", ["maddpg", "ddpg"], which="last", out=out, **call)
    assert study.metrics == spread.metrics
    for now, before in zip(study.runs, spread.runs, strict=True):
        best, last = (load_file(out / now.folder / f"{w}.safetensors") for w in ("best", "last"))
        same = all(np.array_equal(best[key], last[key]) for key in best)
        assert (now.scores == before.scores) == same
    assert study.scores() != spread.scores()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("spred", "unknown target"),
        ("spread spread", "twice"),
        ("spread --algo ddpg --algo madpg", "try maddpg"),
        ("spread --algo ddpg --algo ddpg", "twice"),
        ("spread --algo ddpg --algo dqn", "discrete"),
        ("spread --set gama=1", "unknown setting"),
        ("spread --sweep gamma=[0.9,7]", "gamma=7"),
        ("spread --sweep gamma=[0.9,", "JSON list"),
        ("spread --sweep gamma=[]", "JSON list"),
        ("spread --sweep gamma=[0.9] --sweep gamma=[0.8]", "twice"),
        ("spread --sweep gamma=[0.9] --set gamma=0.8", "both"),
        ("spread" + "".join(f" --sweep k{n}=[1,2,3,4,5]" for n in range(30)), "10,000"),
        ("spread tag --seeds 9000", "18,000 runs"),
        ("spread --env-sweep N=[2,3] --env-arg N=4", "both"),
        ("spread --env-sweep n=[2,3]", "'n'"),
        ("spread --methods missing.py", "no file"),
        ("spread --algo marl/tag-v0", "agent"),
        ("spread --which worst", "which="),
        ("spread --seeds 0", "seeds=0"),
        ("spread --first-seed -1", "seed=-1"),
        ("spread --episodes 0", "episodes=0"),
        ("spread --jobs 0", "jobs=0"),
        ("spread --jobs 2 --cluster=", "not both"),
        ("spread --steps 5 --seconds 5", "not both"),
        ("spread --env-arg n=3", "'n'"),
        ("spread --device tpu", "unknown device"),
        ("tag --algo adversary=dqn,agent=missing.py:bot", "no file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(words, message, tmp_path, capsys):
    assert exit_code("compare", *words.split(), "--out", tmp_path / "out") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


def test_a_folder_of_other_things_is_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(marl.MarlError, match="neither a study nor an empty folder"):
        compare("spread", out=tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"methods": {"Ours": {"algo": "dqn", "setings": {}}}}, "try settings"),
        ({"methods": {"Bot": {"algo": "scripted", "settings": {"lr": 1}}}}, "takes no settings"),
        ({"methods": {"Ours": {"settings": {"lr": 1}}}, "sweep": {"lr": [2]}}, "both swept"),
        ({"methods": ["dqn"]}, "methods should be"),
        ({"seed": 3}, "try seeds"),
    ],
)
def test_bad_methods_and_arguments_are_refused(call, message, tmp_path):
    with pytest.raises(marl.MarlError, match=message):
        compare("spread", out=tmp_path, **call)
