"""`marl play` and `marl watch` from the command line, driven by the window's own events."""

import json
import os
import shutil
from itertools import cycle

import numpy as np
import pygame
import pytest
from filelock import FileLock

import marl
from marl._utils import bundle
from marl.cli import main
from marl.storage.folder import LOCK
from marl.viewer import display
from marl.viewer.screen import Screen
from marl.viewer.window import Window
from marl_envs.drawing.canvas import Canvas
from marl_envs.settlers import actions as act
from marl_envs.settlers.draw.controls import paths_to
from marl_envs.settlers.draw.layout import SEND, Target, centre

SETTLERS = "marl/settlers-v0"


def click_at(canvas, point):
    pixel = np.add(canvas.pixel(point), canvas.surface.get_abs_offset())
    pygame.event.post(pygame.event.Event(pygame.MOUSEBUTTONDOWN, pos=tuple(pixel), button=1))


def click_choice(prompt, label, size):
    left, top, width, height = next(box for c, box in prompt.buttons(size) if c.label == label)
    click_at(Canvas(pygame.display.get_surface(), size), (left + width / 2, top + height / 2))


class Hands:
    """A user at an open window."""

    def __init__(self, window):
        self.window, self.match = window, window.match
        window.tick(0)

    def click(self, *points):
        for point in points:
            canvas = self.window.screen.scene_canvas(pygame.display.get_surface())
            click_at(canvas, centre(point) if isinstance(point, Target) else point)
            self.window.tick(0)

    def choose(self, label):
        click_choice(self.window.prompt(), label, self.window.screen.size)
        self.window.tick(0)

    def send(self, kind, **details):
        pygame.event.post(pygame.event.Event(kind, details))
        self.window.tick(0)

    def wait(self, until):
        for _ in range(10_000):
            if until():
                return
            self.window.tick(100)
        raise AssertionError("it never happened")


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """Runs a command, picks `answer` if a question comes first, and gives `script` the window."""
    monkeypatch.setattr("marl.cli.playing.get_app_dir", lambda name: tmp_path / name)
    monkeypatch.chdir(tmp_path)
    ask, draw, turns = display.ask, Screen.draw, cycle([True] + [False] * 15)
    # Drawing is most of the cost, and a sample of the pictures finds its faults.
    monkeypatch.setattr(Screen, "draw", lambda *given: next(turns) and draw(*given))

    def run(line, script=lambda hands: None, answer=None, code=0):
        seen = {}

        def answering(prompt):
            seen["prompt"] = prompt
            pygame.display.set_mode(display.LOBBY)
            click_choice(prompt, answer, display.LOBBY)
            return ask(prompt)

        def playing(window):
            pygame.display.set_mode((400, 300))
            seen["hands"] = Hands(window)
            seen["result"] = script(seen["hands"])

        monkeypatch.setattr(display, "ask", answering)
        monkeypatch.setattr(Window, "run", playing)
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        assert stop.value.code == code and ("prompt" in seen) == bool(answer)
        return seen

    return run


def play_settlers(hands, until):
    """Clicks the moves that the hints put first, with at most one offer a turn."""
    match, game = hands.match, hands.match.batch
    while not (match.over or until()):
        if not (match.humans_turn and match.scene.asks()):
            hands.window.tick(100)
            continue
        legal, steps = np.flatnonzero(game.now.masks["player"][0, match.seat]), match.steps
        if game.talks[0]["made"]:
            legal = legal[act.KIND[legal] != act.OFFER]
        wanted = legal[match.scene.advice()[legal].argmax()]
        hands.click(*paths_to(wanted, match.seat, len(game.agents))[0])
        if act.KIND[wanted] == act.OFFER:
            count, given, _, asked = act.STANDARD[wanted - act.OFFER].tolist()
            hands.click(*[Target("give", given)] * count, Target("ask", asked), SEND)
        assert match.steps > steps


def test_a_whole_game_with_a_trade_an_undo_a_quit_and_a_return(launch, tmp_path):
    def first_evening(hands):
        match, game = hands.match, hands.match.batch
        assert game.arguments.trading and match.name(match.seat) == "Orange"
        play_settlers(hands, until=lambda: game.arrays["log"][-1, 1] == act.DEAL + 1)
        play_settlers(hands, until=lambda: match.humans_turn and match.scene.can_undo)
        steps = match.steps
        hands.click(Target("undo"))
        hands.window.tick(0)
        assert match.steps < steps
        hands.send(pygame.QUIT)
        hands.choose("Keep playing")
        assert hands.window.open
        hands.send(pygame.QUIT)
        hands.choose("Quit")
        assert not hands.window.open
        return game.dump_position(), match.scene.history.lines

    def second_evening(hands):
        match, history = hands.match, hands.match.scene.history
        assert (match.batch.dump_position(), history.lines) == left
        play_settlers(hands, until=lambda: False)
        dealt = [
            line for line in history.lines if line.words.startswith("gives") and line.seat == 1
        ]
        assert any(line.words != "gives the bank" for line in dealt)
        chances, winner = history.chances(), match.batch.positions[0]["turn"]
        assert np.allclose(chances.sum(1), 1) and chances[-1, winner] == pytest.approx(1)
        assert chances[-2, winner] > 1 / 3 and chances[0].max() < 0.6
        assert "1 game" in hands.window.prompt().text
        hands.choose("Play again")
        assert match.steps == 0 and match.seed == 6

    line = f"play {SETTLERS} --seed 5 --seat orange --level easy --env-arg players=3"
    left = launch(line, first_evening)["result"]
    seen = launch(f"play {SETTLERS}", second_evening, answer="Go on")
    assert "easy" in seen["prompt"].text and "Orange" in seen["prompt"].text
    assert not list(tmp_path.rglob("*.json"))


def test_the_costliest_moves_are_those_that_the_judge_likes_least(launch):
    def blunder(hands):
        odds, legal = hands.match.scene.odds(), hands.match.batch.now.masks["player"][0, 0]
        worst = np.where(legal, odds, np.inf).argmin()
        hands.click(*paths_to(worst, 0, 4)[0])
        play_settlers(hands, until=lambda: hands.match.steps > 20)
        (slip,) = hands.match.scene.history.slips(3)
        assert (slip.played, slip.best) == (worst, odds.argmax())
        assert slip.loss == pytest.approx(odds.max() - odds[worst]) and slip.loss > 0.03

    launch(f"play {SETTLERS} --seed 0", blunder)


DAMAGE = {
    "Invalid JSON": lambda text: text[:200],
    "codec can't decode": lambda text: "\udcff" + text,
    "format": lambda text: text.replace('"format":1,"table"', '"format":2,"table"'),
    "move 2: 'roll' is not a legal move": lambda text: _with_move(text, "roll"),
    "move 2: an offer can be made only": lambda text: _with_move(text, {"give": {}, "ask": {}}),
    "do not lead to its position": lambda text: text.replace('"turns":0', '"turns":7'),
    "unknown level 'harder'": lambda text: text.replace('"level":null', '"level":"harder"'),
}


def _with_move(text, move):
    saved = json.loads(text)
    saved["game"]["moves"][1] = move
    return json.dumps(saved)


def test_a_damaged_save_is_refused_with_its_cause_and_kept(launch, tmp_path, capsys):
    launch(f"play {SETTLERS}", lambda hands: play_settlers(hands, lambda: hands.match.steps > 2))
    (path,) = tmp_path.rglob("settlers-v0.json")
    text = path.read_text()
    for number, (cause, damage) in enumerate(DAMAGE.items(), 1):
        path.write_bytes(damaged := damage(text).encode(errors="surrogateescape"))
        seen = launch(f"play {SETTLERS}", answer="New game")
        assert cause in seen["prompt"].text and cause in capsys.readouterr().err
        assert path.with_suffix(f".refused-{number}.json").read_bytes() == damaged


def test_each_launch_deals_a_new_game_unless_it_is_seeded(launch):
    def deal(flags):
        return launch(f"play {SETTLERS} {flags}")["hands"].match.batch.dump_position()

    assert deal("") != deal("") and deal("--seed 3") == deal("--seed 3")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"play {SETTLERS} --level hardest", "hard"),
        (f"play {SETTLERS}:harder", "hard"),
        (f"play {SETTLERS} --level easy --against random", "give one of them"),
        ("play marl/tag-v0 --level hard", "has no levels"),
        (f"play {SETTLERS} --seat Green", "Blue"),
    ],
)
def test_bad_requests_are_named(launch, capsys, line, message):
    launch(line, code=2)
    assert message in capsys.readouterr().err


def test_a_race_waits_for_a_key_spares_a_slow_driver_and_ends_with_a_result(launch):
    def race(hands):
        match, window = hands.match, hands.window
        window.tick(5)
        assert match.steps == 0 and "Press a key" in window.prompt().title
        hands.send(pygame.KEYDOWN, key=pygame.K_DOWN)
        for _ in range(80):
            window.tick(1 / 8)
        assert match.steps == 80 and not match.over  # ten seconds, at the rules' eight steps each
        hands.wait(lambda: match.over)
        assert match.steps == 480 and window.prompt().title.startswith("Stuck after")
        assert window.prompt().text.startswith("Best of 1 game")
        hands.choose("Play again")
        assert window.waiting and match.steps == 0

    launch("play marl/racing-v0 --against scripted", race)


def test_a_short_episode_is_made_long_enough_to_play_unless_its_length_is_given(launch):
    for flags, steps in ("", 300), ("--env-arg max_cycles=25", 25):
        assert (
            launch(f"play marl/spread-v0 {flags}")["hands"].match.batch.arguments.max_cycles
            == steps
        )


@pytest.mark.parametrize(
    ("env", "seat", "share"),
    [("tictactoe", "X", (0.85, 0.15)), ("connect_four", "red", (0.62, 0.5))],
)
def test_a_click_on_the_board_plays_that_square(launch, env, seat, share):
    def script(hands):
        match, scene = hands.match, hands.match.scene
        before, (height, width, _) = match.batch.frame().copy(), match.batch.frame().shape
        wide = 600 * width / height
        hands.click((scene.size[0] / 2 + (share[0] - 0.5) * wide, 600 * share[1]))
        changed = np.argwhere((match.batch.frame() != before).any(-1)).mean(0) / (height, width)
        assert abs(changed[1] - share[0]) < 0.06
        assert abs(changed[0] - (share[1] if env == "tictactoe" else 0.9)) < 0.06
        while not match.over:
            hands.window.tick(100)
            chips = [box[:2] for box in scene._chips().values()]
            hands.click(*np.add(chips[:1], 5).reshape(-1, 2) if chips else ())
        assert hands.window.prompt().title in ("You win", "A draw", f"{match.name(1)} wins")

    launch(f"play classic/{env}-v3 --seat {seat} --seed 0", script)


def test_two_watched_players_are_named_and_swap_seats(launch):
    def watch(hands):
        match, seatings = hands.match, []
        for episode in range(1, 5):
            hands.wait(lambda episode=episode: match.episode == episode)
            seatings.append(list(match.seating.players))
            while not match.over:
                match.advance()
        pair = ["settlers-v0:hard", "random"]
        assert seatings == [pair, pair[::-1]] * 2
        assert match.seating.title == "settlers-v0:hard against random"
        assert [outcome.winner for outcome in match.outcomes] == [pair[0]] * 4

    launch(f"watch {SETTLERS}:hard --against random --env-arg players=2", watch)


def test_watching_follows_a_run_that_is_training(launch, tmp_path):
    tiny = {"evaluations": 2, "eval_episodes": 1, "snapshot_every": 1, "num_envs": 4}
    run = marl.train("marl/spread-v0", "dqn", settings=tiny, steps=80, out="run", quiet=True).folder
    first, last = sorted((run / "snapshots").iterdir())
    shutil.copy(first, run / "last.safetensors")

    def titles(hands):
        before = hands.match.seating.title
        shutil.copy(last, run / "last.safetensors")
        os.utime(run / "last.safetensors", (1, 1))
        hands.wait(lambda: hands.match.episode > 1)
        return before, hands.match.seating.title

    with FileLock(run / LOCK):
        before, after = launch("watch run", titles)["result"]
    assert before.endswith(f"after {int(first.stem)} steps") and after.endswith("after 80 steps")
    assert launch("watch run")["hands"].match.seating.title == "run: trained policy"


def test_every_level_is_a_run_and_a_player():
    assert bundle.shipped_policy(f"{SETTLERS}:medium") == bundle.shipped_policy(SETTLERS)
    assert bundle.shipped_policy("marl/tag-v0:hard") is None
    easy, medium, hard = (f"{SETTLERS}:{level}" for level in bundle.LEVELS)
    assert marl.evaluate(easy, 100, medium)["win_rate"] < 0.2
    assert marl.evaluate(medium, 100, hard, env_args={"players": 2})["win_rate"] < 0.4
    trading = marl.evaluate(hard, 20, easy, env_args={"trading": True})
    assert trading["win_rate"] > 0.25 and not trading["cut_episodes"]
