"""Runs survive anything: kills, full disks, damaged files and edited configurations."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import marl
import toys
from marl.storage import archive
from marl.storage.folder import Folder
from marl.training import session
from marl.training.loop import Loop
from runs import outcome, train

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
pytestmark = pytest.mark.usefixtures("no_curves")


@pytest.fixture
def run(tmp_path):
    return train(tmp_path / "run", checkpoint_seconds=1e-9, steps=120)


def interrupting(monkeypatch, every):
    advance = Loop.advance

    def advance_then_signal(loop, progress):
        advance(loop, progress)
        if loop.replay.written % every == 0:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Loop, "advance", advance_then_signal)


def test_the_folder_has_its_files_and_curves(tmp_path):
    run = train(
        tmp_path, snapshot_every=1, video_every=2, tensorboard=True, env_args={"max_cycles": 3}
    )
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    wanted = "config.json metrics.csv curves.png best.safetensors last.safetensors"
    assert {
        *wanted.split(),
        "checkpoint.safetensors",
        "videos/000000000400.mp4",
        "tensorboard",
    } <= files
    assert len(list(tmp_path.glob("snapshots/*"))) == len(run.metrics) == 2
    columns = {"return/agent_0", "training_return/agent_2", "value_loss/agent", "mean_q/agent"}
    assert columns | {"epsilon/agent", "stats/collisions"} <= run.metrics[-1].keys()
    assert marl.load(tmp_path / "snapshots" / "000000000400.safetensors").act({}) == {}


def test_the_same_seed_and_its_config_give_the_same_weights(tmp_path):
    first = train(
        tmp_path / "a", "marl/tag-v0", algo="adversary=matd3,agent=dqn", **{"agent.gamma": 0.5}
    )
    again = marl.train(first.folder / "config.json", out=tmp_path / "b", quiet=True)
    other = marl.train(first.folder / "config.json", seed=1, out=tmp_path / "c", quiet=True)
    assert outcome(first) == outcome(again) != outcome(other)
    assert (first.folder / "config.json").read_text() == (again.folder / "config.json").read_text()


@pytest.mark.parametrize(
    "case",
    [
        {"algo": "matd3", "optimizer": "soap", "prioritized": True, "replay_size": 100},
        {"target": "marl/tag-v0", "algo": "adversary=maddpg,agent=random", "practice_steps": 200},
        {
            "target": "marl/push-v0",
            "algo": "dqn",
            "pool_size": 2,
            "action_repeat": 2,
            "frame_stack": 2,
        },
        {"algo": "ppo", "rnn": "gru", "rollout_length": 10},
        {"target": "marl/speaker_listener-v0", "algo": "mappo", "rollout_length": 10},
        {"target": "marl/speaker_listener-v0", "algo": "qmix", "rnn": "gru"},
        {"algo": "masac"},
        {"algo": "happo", "rollout_length": 10},
        {"target": "marl/speaker_listener-v0", "algo": "pqn", "rollout_length": 10},
        {"target": "marl/racing-v0", "ou_theta": 0.15, "max_episode_steps": 30},
        {"target": "marl/settlers-v0", "env_args": {"afterstates": True, "max_turns": 8}},
    ],
)
def test_resuming_is_exact(tmp_path, monkeypatch, case):
    whole = train(tmp_path / "whole", **case)
    interrupting(monkeypatch, every=37)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", **case)
    (tmp_path / "broken").rename(tmp_path / "moved")
    with pytest.raises(KeyboardInterrupt):
        marl.resume(tmp_path / "moved", quiet=True)
    assert outcome(marl.resume(tmp_path / "moved", quiet=True)) == outcome(whole)


def test_a_run_killed_five_times_equals_an_undisturbed_one(tmp_path):
    settings = {"prioritized": True, "recurrent": True, "window": 3, "burn_in": 1, "evaluations": 8}
    whole = train(
        tmp_path / "whole", steps=1600, algo="maddpg", checkpoint_seconds=0.02, **settings
    )
    killed, chance = tmp_path / "killed", random.Random(0)
    killed.mkdir()
    shutil.copy(whole.folder / "config.json", killed)  # as if killed before its first checkpoint
    # Each life is forked from one interpreter, which spares five imports of torch.
    script = f"""
import os, signal, threading, marl.training.api as api
from marl.training.loop import Loop
advance = Loop.advance
for step, delay in {[(250 * life + 100, chance.random() / 30) for life in range(5)]}:
    def doomed(loop, progress):
        if loop.steps >= step:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
        advance(loop, progress)
    Loop.advance = doomed
    if not (child := os.fork()):
        api.resume({str(killed)!r}, quiet=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    assert outcome(marl.resume(killed, quiet=True)) == outcome(whole)


def test_sigterm_saves_and_a_second_process_is_refused(tmp_path):
    words = [
        "train",
        "marl/spread-v0",
        "--seconds",
        "200",
        "--set",
        "eval_episodes=2",
        "--out",
        "my run",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "marl", *words], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stdout.readline()
            with pytest.raises(marl.MarlError, match="another process"):
                marl.resume(tmp_path / "my run")
            time.sleep(0.3)
        finally:
            process.terminate()
        assert "marl resume 'my run'" in process.stdout.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert marl.evaluate(tmp_path / "my run", 2)["episodes"] == 2
    assert Folder(tmp_path / "my run").checkpoint.exists()


def test_an_external_run_keeps_its_replay_and_holds_its_schedules(tmp_path):
    run = marl.resume(
        train(tmp_path, lambda: toys.Quiz(3), epsilon=[[0, 1], [1, 0.5]]), 800, quiet=True
    )
    assert [row["steps"] for row in run.metrics] == [200, 400, 800]
    assert [row["epsilon/agent"] for row in run.metrics[2:]] == [0.5]
    replay = archive.load_tree(Folder(tmp_path).checkpoint)["loop"]["parts"]["replay"]
    assert np.count_nonzero(replay["links"]["flags"][:, 0] & 1) == 800


def test_a_config_with_another_algorithm_gets_that_ones_switches(tmp_path):
    first = train(tmp_path / "a", algo="maddpg", steps=8)
    second = marl.train(first.folder / "config.json", "matd3", out=tmp_path / "b", quiet=True)
    assert Folder(second.folder).read_config().settings["twin_critics"]


def test_resume_follows_an_edited_budget_and_update_rate(tmp_path):
    run = train(tmp_path, algo="dqn", epsilon=[[0, 1], [1, 0.5]])
    config = json.loads((tmp_path / "config.json").read_text()) | {"steps": 1200}
    config["settings"]["update_every"] = 40
    (tmp_path / "config.json").write_text(json.dumps(config))
    rows = marl.resume(run, quiet=True).metrics[1:]
    found = [(row["steps"], row["updates"], row["epsilon/agent"]) for row in rows]
    assert found == [(400, 45, pytest.approx(0.5, abs=0.01)), (600, 50, 0.5), (1200, 65, 0.5)]


def test_a_finished_run_says_so(run, capsys):
    before = outcome(run)
    marl.resume(run)
    assert "already finished" in capsys.readouterr().out
    assert outcome(run) == before


def test_a_run_without_checkpoints_loses_no_policy(tmp_path, monkeypatch):
    def strip():
        for path in tmp_path.glob("checkpoint*"):
            path.unlink()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupting(patch, every=70)
        train(tmp_path)
    strip()
    last = (tmp_path / "last.safetensors").read_bytes()
    before = outcome(marl.resume(tmp_path, quiet=True))
    assert [path.read_bytes() for path in tmp_path.glob("snapshots/*")] == [last]
    strip()
    with pytest.raises(marl.MarlError, match="init_from"):
        marl.resume(tmp_path, 800)
    assert outcome(tmp_path) == before


def test_the_best_at_the_old_task_is_kept_when_the_task_changes(run):
    best = (run.folder / "best.safetensors").read_bytes()
    marl.resume(run, 160, env_args={"local_ratio": 0}, quiet=True)
    assert [path.read_bytes() for path in run.folder.glob("snapshots/*")] == [best]


def test_episodes_that_the_limit_cuts_are_counted(tmp_path):
    run = train(tmp_path, steps=8, max_episode_steps=10)
    found = [marl.evaluate(run, 3, env_args={"max_cycles": cycles}) for cycles in (10, 11)]
    assert [(r["cut_episodes"], bool(r["stats"])) for r in found] == [(0, True), (3, False)]


def test_a_player_must_be_a_name_or_a_function(tmp_path):
    with pytest.raises(marl.MarlError, match="not a name, a path"):
        train(tmp_path, "marl/tag-v0", algo={"agent": 7})


def test_a_link_to_nowhere_is_no_place_for_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("results").symlink_to("unmounted")
    with pytest.raises(marl.MarlError, match="cannot make the folder"):
        train(None, steps=8)


def test_no_run_is_overwritten(run, tmp_path, monkeypatch):
    with pytest.raises(marl.MarlError, match="already holds a run"):
        train(run.folder)
    with pytest.raises(marl.MarlError, match="not an empty folder"):
        train(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert [train(None, steps=8).folder.name for _ in "ab"] == ["spread-v0-1", "spread-v0-2"]


def test_target_score_ends_the_run(tmp_path):
    assert len(train(tmp_path, evaluations=10, target_score=-1000).metrics) == 1


def test_best_is_the_best_evaluation(tmp_path):
    run = train(tmp_path / "team", evaluations=8, lr=0.3)
    best = max(run.metrics, key=lambda row: (row["score"], row["steps"]))
    assert archive.load_tree(run.folder / "best.safetensors")["steps"] == best["steps"] < 400


def test_init_from_and_fixed_players_are_copied_in(tmp_path):
    source = train(tmp_path / "source", "marl/tag-v0")
    weights = load_file(source.folder / "best.safetensors")
    algo = {"agent": source.folder}
    run = train(tmp_path / "run", "marl/tag-v0", algo=algo, seed=1, init_from=source, lr=0)
    with pytest.raises(marl.MarlError, match="hidden"):
        train(tmp_path / "misfit", "marl/tag-v0", init_from=str(source.folder), hidden=[5])
    shutil.rmtree(source.folder)
    found = load_file(marl.resume(run, 440, quiet=True).folder / "last.safetensors")
    assert all(np.array_equal(found[name], weights[name]) for name in weights if "mlp" in name)


def test_a_loss_that_is_not_finite_leaves_the_best_intact(tmp_path):
    with pytest.raises(marl.RunError, match="not finite"):
        train(tmp_path, lr=[[0.6, 1e-3], [0.61, 1e12]], evaluations=4, algo="ddpg", hidden=[16, 16])
    assert all(np.isfinite(w).all() for w in load_file(tmp_path / "best.safetensors").values())


def test_a_full_disk_loses_nothing(run, monkeypatch):
    def full(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, os.strerror(28))

    before = outcome(run)
    with monkeypatch.context() as patch, pytest.raises(marl.RunError, match="No space left"):
        patch.setattr(archive, "save_file", full)
        marl.resume(run, 200, quiet=True)
    assert outcome(run) == before
    assert not list(run.folder.glob(".*.partial"))
    assert marl.resume(run, quiet=True).metrics[-1]["steps"] == 200


def test_a_truncated_checkpoint_gives_way_to_the_previous_one(tmp_path, monkeypatch, capsys):
    before = outcome(train(tmp_path / "whole", checkpoint_seconds=1e-9, steps=120))
    assert len(list(tmp_path.glob("whole/checkpoint*"))) == 1  # a finished run keeps one
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupting(patch, every=20)
        train(tmp_path / "run", checkpoint_seconds=1e-9, steps=120)
    run = marl.open_run(tmp_path / "run")
    os.truncate(run.folder / "checkpoint.safetensors", 20_000)
    assert outcome(marl.resume(run)) == before
    assert "using the previous checkpoint" in capsys.readouterr().out


def test_checkpoints_are_spaced_by_their_cost(tmp_path, monkeypatch):
    clock, advance, writes = [0.0], Loop.advance, []
    monkeypatch.setattr(session.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(Loop, "advance", lambda *a: (advance(*a), clock.append(clock.pop() + 5)))
    monkeypatch.setattr(
        Folder, "write_checkpoint", lambda *_: (writes.append(1), clock.append(clock.pop() + 4))
    )
    run = train(tmp_path, steps=1600, replay_size=16)
    assert len(writes) > 5
    assert 4 * len(writes) < 0.05 * run.metrics[-1]["seconds"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_config_saved_by_another_editor(run, encoding):
    path, before = run.folder / "config.json", Folder(run.folder).read_config()
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert Folder(run.folder).read_config() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"gamma"', '"gama"', "unknown setting 'gama'; try gamma"),
        ('"seed"', '"sead"', "unknown key 'sead'; try seed"),
        ('"gamma": 0.', '"gamma": 9.', "gamma=9"),
        ('"format": 3', '"format": 4', "upgrade"),
        ('"device": "cpu"', '"device": cpu', "Expecting value"),
        ('"env_args": {}', '"env_args": {"N": 3,}', "trailing comma"),
        ('"seed": 0', '"seed": 0, "seed": 1', "twice"),
    ],
)
def test_a_bad_edit_names_its_line(run, old, new, message):
    path = run.folder / "config.json"
    text = path.read_text()
    path.write_text(text.replace(old, new))
    line = "" if message == "upgrade" else f"line {text[: text.index(old)].count(chr(10)) + 1}: "
    with pytest.raises(marl.MarlError, match=f"{line}.*{message}"):
        marl.resume(run, 200)


def test_an_edit_that_no_longer_fits_the_checkpoint(run):
    config = json.loads((run.folder / "config.json").read_text())
    config["settings"]["hidden"] = [7]
    (run.folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(marl.MarlError, match="no longer fits"):
        marl.resume(run, 200)


def test_loading_imports_nothing_that_the_folder_names(tmp_path):
    bot = tmp_path / "bot.py"
    bot.write_text("def still(observation):\n    return 0\n")
    run = train(tmp_path / "run", "marl/push-v0", algo={"agent": f"{bot}:still"})
    bot.unlink()
    assert marl.load(run).act({"adversary_0": np.zeros(8)})["adversary_0"] in range(5)
    with pytest.raises(marl.MarlError, match="never imports"):
        marl.load(run).act({"agent_0": np.zeros(19)})


@pytest.mark.parametrize("name", ["tag", "settlers"])
def test_a_folder_of_format_1_loads_and_resumes(tmp_path, name):
    folder = shutil.copytree(FIXTURE / name, tmp_path / "run")
    rows = Folder(folder).read_metrics()
    expected = json.loads((FIXTURE / f"{name}.json").read_text())
    assert marl.evaluate(folder, 4)["returns"] == pytest.approx(expected["returns"], abs=1e-3)
    resumed = marl.resume(folder, 2 * rows[-1]["steps"], quiet=True).metrics
    assert resumed[: len(rows)] == rows
    assert resumed[-1]["updates"] > rows[-1]["updates"]
