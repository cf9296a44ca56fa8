"""The command, as a user types it."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import toys
from marl._utils import bundle
from marl.adapters.batches import open_batch, probe_env
from marl.algorithms import find
from marl.cli import flags, main
from marl.config.plan import make_plan
from marl.config.request import make_request

ROOT = Path(__file__).parents[1]
QUICK = [word for k, v in toys.QUICK.items() for word in ("--set", f"{k}={json.dumps(v)}")]


@pytest.fixture
def marl(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_: None)

    def call(line, *more, code=0):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        out, err = capfd.readouterr()
        assert stop.value.code == code, err
        return err if code else out

    return call


def test_train_eval_watch(marl):
    out = marl("train spread --steps 200 --env-arg N=2 --out run", *QUICK)
    assert all(words in out for words in ("steps/s", "left", "agent_1 -", "marl eval run"))
    result = json.loads(marl("eval run --episodes 7 --json"))
    assert (result["episodes"], list(result["returns"])) == (7, ["agent_0", "agent_1"])
    assert "landmarks_covered" in result["stats"]
    marl("watch run --video match.gif --frames 5")
    assert np.std(Image.open("match.gif").convert("RGB")) > 5
    assert "already finished" in marl("resume run")


def test_json_is_all_that_reaches_standard_output(marl):
    target = f"{toys.__file__}:Faulty"
    assert json.loads(marl(f"check {target} --json"))["steps_per_second"] > 0
    marl(f"train {target} --steps 20 --out run", *QUICK)
    assert json.loads(marl("eval run --episodes 2 --json"))["episodes"] == 2


def test_ratings(marl):
    marl("train marl/push-v0 --steps 20 --out run", *QUICK)
    out = marl("eval run --ratings --episodes 20")
    assert all(name in out for name in ("run", "scripted", "random"))


def test_a_new_algorithm_drops_the_scenarios_other_settings(marl):
    marl("train racing --algo sac --steps 20 --out run", *QUICK)
    assert "noise" not in json.loads(Path("run/config.json").read_text())["settings"]
    marl("train racing --algo ddpg --steps 20 --out same", *QUICK)
    assert json.loads(Path("same/config.json").read_text())["settings"]["noise"][1] == [1, 0.2]


def test_a_short_budget_shrinks_a_scenarios_opening_but_not_the_users(marl):
    brief = "--steps 96 --set num_envs=4 --set update_every=8 --set evaluations=1 --out"
    Path("slow.py").write_text(
        "from marl import Scenario\n"
        "scenario = Scenario('marl/push-v0', settings={'warmup_steps': 99, 'practice_steps': 999})"
    )
    marl(f"train slow.py {brief} shrunk")
    assert all(
        f"{k}_loss/" in Path("shrunk/metrics.csv").read_text() for k in ("value", "practice")
    )
    assert "Nothing will be learnt" in marl(f"train push --set warmup_steps=99 {brief} idle")


def chosen_algo(request):
    with open_batch(request.env_spec.for_run(request.inherited), 1) as world:
        return make_plan(request, world, probe_env(world)).config.algo


@pytest.mark.parametrize("name", bundle.scenarios())
def test_every_scenario_trains(marl, name):
    brief = (
        "--set eval_max_episode_steps=5 --set practice_steps=0 --set warmup_steps=8 --set workers=0"
    )
    request = make_request(name)
    algo = request.config.algo or chosen_algo(request)
    on_policy = isinstance(algo, str) and "rollout_length" in find(algo).Settings.model_fields
    sizes = ["rollout_length=2"] if on_policy else ["batch_size=2", "update_every=8"]
    sizes += ["hidden=16,", "num_envs=4", "evaluations=1", "eval_episodes=4"]
    marl(f"train {name} --steps 24 --out run {brief}", *(f"--set={size}" for size in sizes))
    assert "value_loss/" in Path("run/metrics.csv").read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train spred", "try spread"),
        ("train spread --algo madpg", "try maddpg"),
        ("train spread --algo agnet=ddpg", "try agent"),
        ("train spread --set gama=1", "try gamma"),
        ("train spread --set gamma=2", "gamma=2: input should be less than or equal to 1"),
        ("train spread --set gamma", "K=V"),
        ("train spread --set lr=fast", "should be a number"),
        ("train spread --set dueling=true", "does not apply to maddpg"),
        ("train spread --set agent.num_envs=2", "whole run"),
        ("train spread --set ou_mu=[1,2]", "subclass of Noise"),
        ("train spread --set opponent=random", "two teams"),
        ("train spread --set num_envs=99999999", "65536"),
        ("train spread --set replay_size=2000000000", "GB"),
        ("train spread --set hidden=" + "[" * 5000, "nested deeper"),
        ("train spread --algo dqn", "continuous"),
        ("train spread --algo afterstate", "afterstates"),
        ("train spread --algo random", "nothing to train"),
        ("train spread --steps 0", "steps=0"),
        ("train spread --steps 5 --seconds 5", "not both"),
        ("train spread --device tpu", "try cpu"),
        ("train spread --env-arg N=0", "N=0"),
        ("train spread --env-arg curriculum=true", "mpe/simple_spread-v4"),
        ("train classic/tictactoe-v3 --env-arg max_cycles=5", "max_cycles"),
        ("train pettingzoo.mpe.simple_spread_v3", "mpe/simple_spread-v4"),
        ("train pettingzoo.mpe.simple_spread_v3:parallel_env", "mpe/simple_spread-v4"),
        ("train mpe/simple_tag-v3", "mpe/simple_tag-v4"),
        ("train nothing.py:make", "no file"),
        ("train nothing.here:make", "no module"),
        (f"train {toys.__file__}:Quizz", "try Quiz"),
        (f"train {toys.__file__}", "no Scenario"),
        ("eval nowhere", "does not exist"),
        ("resume .", "no config.json"),
        ("watch marl/spread-v0 --video match.avi", ".mp4"),
        ("watch marl/spread-v0 --frames 9", "--video"),
        ("train spread --set practice_steps=9 --set warmup_steps=9", "within warmup_steps"),
        ("play marl/spread-v0 --seat nobody", "agent_0"),
    ],
    ids=lambda text: text[:50],
)
def test_bad_input_gets_one_line(marl, line, words):
    message = marl(line, code=2)
    assert words in message
    assert message.count("\n") == 1
    assert not os.listdir()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("FALSE", False),
        ("None", None),
        (".5", 0.5),
        ("(3,4)", (3, 4)),
        ("64,64", (64, 64)),
        ("[True,False]", [True, False]),
        ("[true, .5, null]", [True, 0.5, None]),
        ("{'a': 1}", {"a": 1}),
        ("1_000", 1000),
        ('"7"', "7"),
        *((text, text) for text in ("none", "007", "2024-01-01", "4k", "1#2", "{1}", "a,b", "")),
    ],
)
def test_a_value_as_people_type_it(text, meant):
    assert repr(flags.pairs([f"k={text}"])) == repr({"k": meant})


@pytest.mark.parametrize("text", ["1e6", "1M", "1000k", "1_000_000", "1,000,000", ".1e7", "0.001G"])
def test_a_count_as_people_type_it(text):
    assert flags.count(text) == 10**6


def test_typed_values_reach_the_run(marl):
    typed = "--set lr=.001 --set hidden=8,8 --set replay_size=1k --env-arg continuous_actions=FALSE"
    marl("train spread --steps 0.02k --out run", *QUICK, *typed.split())
    config = json.loads(Path("run/config.json").read_text())
    assert (config["steps"], config["env_args"]["continuous_actions"]) == (20, False)
    assert [config["settings"][k] for k in ("lr", "hidden", "replay_size")] == [1e-3, [8, 8], 1000]
    assert "not a whole number" in marl("train spread --steps 1.5", code=2)


def test_short_help_and_the_version(marl):
    assert "--episodes" in marl("eval -h") and "compare" in marl("-h")
    assert marl("--version").startswith("marl-suite 0.")


def test_a_missing_extra_gets_its_command(marl, monkeypatch):
    monkeypatch.setitem(sys.modules, "supersuit", None)
    Path("wrapped.py").write_text("def make():\n    import supersuit\n")
    assert "pip install '.[supersuit]'" in marl("train wrapped.py:make", code=2)


@pytest.mark.parametrize("damage", [b"", b"\x08" + bytes(7) + b"not json"])
def test_damaged_weights(marl, damage):
    marl("train spread --steps 8 --out run", *QUICK)
    Path("run/best.safetensors").write_bytes(damage)
    assert "best.safetensors is damaged" in marl("eval run", code=2)


def test_help_and_list_load_nothing_heavy():
    script = """
import sys
from marl.cli import main
for words in (["--help"], ["eval", "--help"], ["list"]):
    try: main(words)
    except SystemExit: pass
assert not {"torch", "numba", "pygame", "matplotlib", "scipy"} & sys.modules.keys()
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert all(words in out.stdout for words in ("--episodes", "marl/tennis-v0", "pendulum"))


def test_a_scenario_runs_as_a_script_and_its_run_can_be_opened(marl):
    script = ROOT / "scenarios" / "examples" / "meeting.py"
    words = [sys.executable, script, "--steps", "20", "--seed", "3", "--out", "run", *QUICK]
    subprocess.run(words, check=True, capture_output=True)
    assert json.loads(Path("run/config.json").read_text())["seed"] == 3
    assert "walker_0" in marl("eval run --episodes 2")


def test_the_wheel_carries_the_scenarios_and_policies(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {
            "marl",
            "marl_envs",
        }
    script = (
        "from marl._utils.bundle import *; print(scenarios()['tag'], shipped_policy('marl/tag-v0'))"
    )
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    )
    assert found.count(str(tmp_path / "site")) == 2


def test_watch_waits_for_a_runs_first_evaluation(marl, monkeypatch):
    marl("train spread --steps 8 --out run", *QUICK)
    saved = [path.rename(path.name) for path in list(Path("run").glob("[bl]*st.safetensors"))]
    clock = SimpleNamespace(sleep=lambda _: [path.rename("run" / path) for path in saved])
    monkeypatch.setattr("marl.storage.folder.Folder.in_use", True)
    monkeypatch.setattr("marl.cli.matches.time", clock)
    marl("watch run --video match.gif")
    assert len(saved) == 2 and Path("match.gif").exists()
