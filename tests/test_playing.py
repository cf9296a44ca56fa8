"""`marl play` and `marl watch` from the command line, driven by the window's own events."""

import json
import shutil
from itertools import cycle
from pathlib import Path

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
from marl_envs.settlers.draw.layout import CLEAR, SEND, Target, centre

SETTLERS = "marl/settlers-v0"
RELEASED = Path(__file__).parent / "fixtures" / "settlers-saves"
START, RESUME = Target("start"), Target("resume")


def click_at(canvas, point):
    pixel = np.add(canvas.pixel(point), canvas.surface.get_abs_offset())
    pygame.event.post(pygame.event.Event(pygame.MOUSEBUTTONDOWN, pos=tuple(pixel), button=1))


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
        screen = self.window.screen
        x, y, *_ = next(box for _, does, box in screen._key_boxes() if does == label)
        click_at(Canvas(pygame.display.get_surface(), screen.size), (x + 10, y + 10))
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
def saves(monkeypatch, tmp_path):
    """The folder of saved games."""
    for module in "marl.cli.playing", "marl.storage.trust":
        monkeypatch.setattr(f"{module}.get_app_dir", lambda name: tmp_path / name)
    (tmp_path / "marl").mkdir()
    return tmp_path / "marl"


@pytest.fixture
def launch(monkeypatch, tmp_path, saves):
    """Runs a command, `clicks` on any start screen, and gives `script` the window."""
    monkeypatch.chdir(tmp_path)
    draw, turns = Screen.draw, cycle([True] + [False] * 15)
    # Drawing is most of the cost, and a sample of the pictures finds its faults.
    monkeypatch.setattr(Screen, "draw", lambda *given: next(turns) and draw(*given))
    ask = display.ask

    def run(line, script=lambda hands: None, clicks=(START,), code=0):
        seen, left = {}, list(clicks)

        def next_event(timeout):
            if not left:
                return pygame.event.Event(pygame.QUIT)
            x, y, width, height = seen["start"].boxes()[left.pop(0)]
            canvas = Canvas(pygame.display.get_surface(), seen["start"].size)
            click_at(canvas, (x + width / 2, y + height / 2))
            return pygame.event.get(pygame.MOUSEBUTTONDOWN)[0]

        def asking(screen):
            seen["start"] = screen
            return ask(screen)

        def playing(window):
            pygame.display.set_mode((400, 300))
            seen["hands"] = Hands(window)
            seen["result"] = script(seen["hands"])

        monkeypatch.setattr(pygame.event, "wait", next_event)
        monkeypatch.setattr(display, "ask", asking)
        monkeypatch.setattr(Window, "run", playing)
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        assert stop.value.code == code
        return seen

    return run


def play_settlers(hands, until):
    """Clicks the moves that the hints put first, but counters the first offers."""
    match, game = hands.match, hands.match.batch
    while not (match.over or until()):
        if not (match.humans_turn and match.scene.asks()):
            hands.window.tick(100)
            continue
        legal, steps = np.flatnonzero(game.now.masks["player"][0, match.seat]), match.steps
        if legal[-1] >= act.COUNTER and not said(match, "counters with"):
            legal = legal[legal >= act.COUNTER]
        wanted = legal[match.scene.advice()[legal].argmax()]
        hands.click(*paths_to(wanted, match.seat, len(game.agents))[0])
        if act.PROPOSES[wanted]:
            gives, given, asks, asked = act.STANDARD[wanted - act.KIND[wanted]].tolist()
            hands.click(CLEAR, *[Target("give", given)] * gives, *[Target("ask", asked)] * asks)
            hands.click(SEND)
        assert match.steps > steps


def said(match, words):
    lines = match.scene.history.lines
    return [line for line in lines if line.words == words and line.seat == match.seat]


def test_a_whole_game_with_a_counter_offer_an_undo_a_quit_and_a_return(launch):
    def first_evening(hands):
        match, game = hands.match, hands.match.batch
        assert game.arguments.counter_offers and game.arguments.random_first_player
        assert (match.name(match.seat), len(game.agents)) == ("Orange", 3)
        play_settlers(hands, until=lambda: said(match, "counters with"))
        play_settlers(hands, until=lambda: match.humans_turn and match.scene.history.can_undo)
        steps = match.steps
        hands.click(Target("undo"))
        hands.window.tick(0)
        assert match.steps < steps
        hands.click(Target("mute", 2))
        hands.send(pygame.QUIT)
        hands.choose("Keep playing")
        assert hands.window.open
        hands.send(pygame.QUIT)
        hands.choose("Quit")
        assert not hands.window.open
        return game.dump_position(), match.scene.history.lines

    def second_evening(hands):
        match, history = hands.match, hands.match.scene.history
        assert (match.batch.dump_position(), history.lines) == left and match.scene.muted == {2}
        play_settlers(hands, until=lambda: False)
        assert said(match, "counters with") and match.title == "You against settlers-v0:easy"
        chances, winner = history.chances(), match.batch.positions[0]["turn"]
        assert np.allclose(chances.sum(1), 1) and chances[-1, winner] == pytest.approx(1)
        assert chances[0].max() < 0.6 and "1 game" in hands.window.prompt().text
        hands.choose("Start screen")
        return winner == match.seat

    choices = Target("level", 0), Target("players", 1), Target("colour", 1), START
    left = launch(f"play {SETTLERS} --seed 5", first_evening, choices)["result"]
    seen = launch(f"play {SETTLERS}", second_evening, [RESUME])
    (game,) = seen["start"].saved
    assert (game.opponents, game.won) == ("easy", seen["result"])
    assert RESUME not in seen["start"].boxes()


def a_few_moves(hands):
    play_settlers(hands, until=lambda: hands.match.begun)


def test_a_new_game_replaces_no_save_and_only_two_clicks_delete_one(launch, saves):
    def two_games(hands):
        a_few_moves(hands)
        hands.send(pygame.KEYDOWN, key=pygame.K_r)
        hands.choose("Restart")
        a_few_moves(hands)

    released = Path(shutil.copy(RELEASED / "plain.json", saves / "settlers-v0.json"))
    launch(f"play {SETTLERS} --seed 1", two_games)
    assert released.read_bytes() == (RELEASED / "plain.json").read_bytes()
    delete = Target("delete")
    seen = launch(f"play {SETTLERS}", clicks=[delete, Target("players"), delete])
    assert len(seen["start"].saved) == 3
    assert len(launch(f"play {SETTLERS}", clicks=[delete, delete])["start"].saved) == 2
    assert released.exists()


@pytest.mark.parametrize(("name", "encoding"), [("trading", "utf-8"), ("plain", "utf-16")])
def test_a_save_of_the_release_opens_whole_and_goes_on(launch, saves, name, encoding):
    def go_on(hands):
        match = hands.match
        assert match.scene.saved().items() >= saved["game"].items()
        play_settlers(hands, until=lambda: match.steps > len(saved["game"]["moves"]) + 20)
        return match.steps

    saved = json.loads(text := (RELEASED / f"{name}.json").read_text())
    (saves / "settlers-v0.json").write_text(text, encoding)
    steps = launch(f"play {SETTLERS}", go_on, [RESUME])["result"]
    assert launch(f"play {SETTLERS}", clicks=[RESUME])["hands"].match.steps >= steps


BOT = """
from pathlib import Path
Path("ran").touch()
def first(agent, observation):
    return int(observation["action_mask"].argmax())
"""


@pytest.mark.parametrize(
    "names", [{"against": "bot.py:first"}, {"target": "bot.py"}, {"env": "bot.py:first"}]
)
def test_a_save_from_someone_else_runs_no_code(launch, saves, tmp_path, names):
    (tmp_path / "bot.py").write_text(BOT)
    saved = json.loads((RELEASED / "plain.json").read_text())
    saved["table"] |= names
    (saves / "settlers-v0.json").write_text(json.dumps(saved))
    seen = launch(f"play {SETTLERS}", clicks=[RESUME])
    assert "--trust" in seen["start"].notice and not (tmp_path / "ran").exists()
    launch(f"play {SETTLERS} --trust", clicks=[RESUME])
    assert (tmp_path / "ran").exists()


def test_your_own_save_against_your_own_bot_needs_no_trust(launch, tmp_path):
    (tmp_path / "bot.py").write_text(BOT)
    seen = launch(f"play {SETTLERS} --against bot.py:first", a_few_moves)
    assert not seen["hands"].match.batch.arguments.trading
    assert launch(f"play {SETTLERS}", clicks=[RESUME])["hands"].match.begun


def test_the_costliest_moves_are_those_that_the_judge_likes_least(launch):
    def blunder(hands):
        hands.wait(lambda: hands.match.humans_turn)
        odds, legal = hands.match.scene.odds(), hands.match.batch.now.masks["player"][0, 0]
        worst = np.where(legal, odds, np.inf).argmin()
        hands.click(*paths_to(worst, 0, 4)[0])
        play_settlers(hands, until=lambda: hands.match.steps > 20)
        (slip,) = hands.match.scene.history.slips(3)
        assert (slip.played, slip.best) == (worst, odds.argmax())
        assert slip.loss == pytest.approx(odds.max() - odds[worst]) and slip.loss > 0.03

    launch(f"play {SETTLERS} --seed 0 --env-arg random_first_player=false", blunder)


DAMAGE = {
    "line 1: Unterminated string": lambda text: text[:200],
    "this is not Unicode": lambda text: "\udcff" + text,
    "should be a JSON object": lambda text: "[]",
    "it has format 99": lambda text: text.replace('"format":1,"table"', '"format":99,"table"'),
    "move 2: 'roll' is not a legal move": lambda text: _with_move(text, "roll"),
    "move 2: an offer needs trading": lambda text: _with_move(text, {"give": {}, "ask": {}}),
    "do not lead to its position": lambda text: text.replace('"turns":', '"turns":7'),
    "unknown level 'harder'": lambda text: text.replace('"level":null', '"level":"harder"'),
}


def _with_move(text, move):
    saved = json.loads(text)
    saved["game"]["moves"][1] = move
    return json.dumps(saved)


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_save_is_refused_with_its_cause_and_kept(launch, saves, capsys, cause):
    damaged = DAMAGE[cause]((RELEASED / "plain.json").read_text()).encode(errors="surrogateescape")
    (path := saves / "settlers-v0.json").write_bytes(damaged)
    seen = launch(f"play {SETTLERS}", clicks=[RESUME])
    assert cause in seen["start"].notice and cause in capsys.readouterr().err
    assert path.read_bytes() == damaged and "hands" not in seen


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
        assert match.steps == 0 and "Press a key" in window.prompt().text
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
            chips = [box[:2] for _, box, *_ in scene.buttons()]
            hands.click(*np.add(chips[:1], 5).reshape(-1, 2) if chips else ())
        assert hands.window.prompt().title in ("You win", "A draw", f"{match.name(1)} wins")

    launch(f"play classic/{env}-v3 --seat {seat} --seed 0", script)


def test_two_watched_players_are_named_and_swap_seats(launch):
    def watch(hands):
        match, seatings = hands.match, []
        for episode in range(1, 5):
            hands.wait(lambda episode=episode: match.episode == episode)
            seatings.append(list(match.players))
            while not match.over:
                match.advance()
        pair = ["settlers-v0:hard", "random"]
        assert seatings == [pair, pair[::-1]] * 2
        assert match.title == "settlers-v0:hard against random"
        assert [outcome.winner for outcome in match.outcomes] == [pair[0]] * 4

    launch(f"watch {SETTLERS}:hard --against random --env-arg players=2", watch)


def test_watching_follows_a_run_that_is_training(launch, tmp_path):
    tiny = {"evaluations": 2, "eval_episodes": 1, "snapshot_every": 1, "num_envs": 4}
    run = marl.train("marl/spread-v0", "dqn", settings=tiny, steps=80, out="run", quiet=True).folder
    first, last = sorted((run / "snapshots").iterdir())
    shutil.copy(first, run / "last.safetensors")

    def titles(hands):
        before = hands.match.title
        shutil.copy(last, run / "last.safetensors")
        hands.wait(lambda: hands.match.episode > 1)
        return before, hands.match.title

    with FileLock(run / LOCK):
        before, after = launch("watch run", titles)["result"]
    assert before.endswith(f"after {int(first.stem)} steps") and after.endswith("after 80 steps")
    assert launch("watch run")["hands"].match.title == "run: trained policy"


def test_every_level_is_a_run_and_a_player():
    assert bundle.shipped_policy(f"{SETTLERS}:medium") == bundle.shipped_policy(SETTLERS)
    assert bundle.shipped_policy("marl/tag-v0:hard") is None
    easy, medium, hard = (f"{SETTLERS}:{level}" for level in bundle.levels(SETTLERS))
    assert marl.evaluate(easy, 100, medium)["win_rate"] < 0.2
    assert marl.evaluate(medium, 100, hard, env_args={"players": 2})["win_rate"] < 0.4
    trading = marl.evaluate(hard, 20, easy, env_args={"trading": True})
    assert trading["win_rate"] > 0.25 and not trading["cut_episodes"]
