"""What the commands show on a terminal of 80 columns."""

import io
import re
import shlex
import warnings
from pathlib import Path

import pytest

import toys
from marl._utils.text import command, wrapped
from marl.cli import main
from marl.cli.commands import app
from marl.evaluation.ratings import describe_ratings

ESCAPES = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
RACE = f"{Path(toys.__file__).parents[1]}/scenarios/examples/race_to_ten.py:RaceToTen"
BRIEF = "--steps 64 --set evaluations=2 --set eval_episodes=8 --set num_envs=4"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """Runs a command, checks that what it shows fits, and gives that as one line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_: None)
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)

    def call(line, code=0):
        screen = Terminal()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr("sys.stdout", screen)
            patch.setattr("sys.stderr", screen)
            patch.setattr("warnings.showwarning", show_warning)  # pytest would keep them
            main(line.split())
        text = ESCAPES.sub("", screen.getvalue())
        assert stop.value.code == code, text
        # Only a single word, such as a path, may be longer than a line.
        assert [row for row in text.splitlines() if len(row) > 80 and " " in row.strip()] == []
        assert "…" not in text
        return " ".join(text.split())

    def show_warning(*warning):
        print(warnings.formatwarning(*warning[:4]))

    return call


def test_help_lists_and_errors_fit(shown):
    assert "..." not in shown("--help").partition("Commands:")[2]
    for name in app.commands:
        assert "Usage:" in shown(f"{name} --help")
    assert "gamma=chosen" in shown("train --help")
    assert "marl/settlers-v0" in shown("list")
    assert "qmix" in shown("train tag --algo qmix --env-arg continuous_actions=true", code=2)


def test_self_play_is_shown_against_random_play(shown):
    assert "observations:" in shown(f"check {RACE}")
    out = shown(f"train {RACE} {BRIEF} --set window=5 --algo dqn --out run")
    assert re.search(r"win rate \d+% against random", out) and "Chosen for you" in out
    assert "RunWarning: " in out and "marl:0" not in out
    assert "mean return" not in out and "Mean over" not in out


def test_the_mean_of_a_zero_sum_game_is_not_shown(shown):
    shown(f"train {RACE} {BRIEF} --algo ppo --out run")
    out = shown("eval run")
    assert "add --against random" in out and "Mean over" not in out
    assert "Mean over" in shown("eval run --against random")


def test_a_predators_progress_is_its_return(shown):
    assert re.search(r"return \S+ against random", shown(f"train marl/tag-v0 {BRIEF} --out run"))


def test_the_ratings_of_many_runs_fit():
    names = [f"results/runs/a-long-name-for-run-{number}" for number in range(14)]
    result = {"paired": False, "teams": 2, "episodes": 9, "distinct_games": {}}
    result["ratings"] = dict.fromkeys(names, {"rating": 1000, "low": -1000, "high": 2000})  # noqa: RUF024
    result["win_rates"] = {a: {b: 1.0 for b in names if b != a} for a in names}
    tables = describe_ratings(result).rpartition("\n")[0]
    assert max(map(len, tables.splitlines())) <= 80 and tables.count("100.0%") == 14 * 13


def test_words_stay_whole_and_a_wrapped_command_can_be_pasted(monkeypatch):
    prose = "see --env-arg and well-known/" + "x" * 30 + " for lr=[[0,0.001],[1,0.0001]] here"
    assert wrapped(prose, 20).split() == prose.split()
    monkeypatch.setattr("sys.platform", "linux")
    words = ["watch", "my runs/it's  the first one", "--video", "a long name.mp4"]
    lines = wrapped(f"  {command(*words)}", 40)
    assert "\n" in lines and shlex.split(lines.replace("\\\n", "")) == ["marl", *words]
