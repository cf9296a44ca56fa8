"""A human's game, played through the window's own mouse and key events."""

import numpy as np
import pygame
import pytest

from envs.settlers.players import with_bots
from envs.settlers.table import Table, action, position, sides
from marl._utils.errors import RunError
from marl.viewer.match import Match
from marl.viewer.window import Window
from marl_envs.settlers import log
from marl_envs.settlers.actions import ACTIONS, BUILD_ROAD, BUILD_SETTLEMENT, BUY_CARD, KIND
from marl_envs.settlers.draw import hints
from marl_envs.settlers.draw.art import GOLD, NEWS, SEAT_COLOURS
from marl_envs.settlers.draw.controls import paths_to
from marl_envs.settlers.draw.layout import ACCEPT, CLEAR, COUNTER, REFUSE, SEND, Target, centre
from matches import cast

RICH = {"wood": 4, "brick": 4, "wool": 4, "grain": 4, "ore": 4}
CARDS = {"knight": 1, "road_building": 1, "year_of_plenty": 1, "monopoly": 1}


class Human:
    """The first player, at a window of another size and shape than the scene's."""

    def __init__(self, table, advice=None):
        self.table, self.rng = table, np.random.default_rng(0)
        pygame.display.init()
        self.surface = pygame.display.set_mode((500, 420))
        self.match = Match(cast(table.game, lambda _: {"player": self.bots()}, 0, advice), seed=0)
        self.window = Window(self.match, save=lambda scene: None)
        self.window.tick(0)

    def bots(self):
        return with_bots(self.table.game, self.rng)

    def send(self, kind, **details):
        pygame.event.post(pygame.event.Event(kind, details))
        self.window.tick(0)

    def click(self, *targets, button=pygame.BUTTON_LEFT):
        for target in targets:
            canvas = self.window.screen.scene_canvas(self.surface)
            pixel = np.add(canvas.pixel(centre(target)), canvas.surface.get_abs_offset())
            self.send(pygame.MOUSEBUTTONDOWN, pos=tuple(pixel.round()), button=button)

    def last_move(self):
        return self.table.game.arrays["log"][-1, log.ACTION]

    def picture(self):
        return self.match.scene.frame()


@pytest.fixture(autouse=True)
def close_the_window():
    yield
    pygame.display.quit()


def test_every_kind_of_action_can_be_clicked_in_each_of_its_ways():
    me = {"hand": RICH, "cards": CARDS, "roads": sides("desert", "NE E")}
    seven = {"dice": [3, 4], "robber": "ore4"}
    starts = [
        position(me),
        position(phase="roll"),
        position(me | {"discards": 4}, phase="discard", **seven),
        position(phase="robber", **seven),
        position({}, {"hand": {"ore": 1}}, phase="steal", **seven),
    ]
    kinds = set()
    for start in starts:
        human = Human(Table(start))
        for kind, wanted in {KIND[move]: move for move in sorted(human.table.legal())}.items():
            for path in paths_to(wanted, 0, 3):
                human.match.restart(0)
                human.click(*path)
                assert human.last_move() == wanted
            kinds.add(kind)
    assert kinds == set(KIND[:ACTIONS])


def test_stray_clicks_play_nothing_and_back_out_of_a_move():
    human = Human(Table(position({"hand": RICH})))
    ore, wood, go = Target("hand", 4), Target("bank", 0), Target("go")
    human.click(Target("tile", 3), Target("corner", 53), Target("card"), Target("player", 1), wood)
    human.click(ore, go, wood, ore, ore, wood, ore)
    human.click(wood, button=pygame.BUTTON_RIGHT)
    human.click(wood)
    assert human.match.steps == 0
    human.click(Target("hand", 1), ore, wood)
    assert human.last_move() == action("trade ore for wood")
    human.send(pygame.KEYDOWN, key=pygame.K_SPACE)
    assert human.last_move() == action("end turn")
    human.click(go)  # out of turn
    assert human.match.steps == 2


def test_exactly_the_legal_spots_light_up():
    human = Human(Table(position({"hand": RICH, "roads": sides("desert", "NE E")})))
    picture = human.picture()

    def lit(kind, count):
        places = np.round([centre(Target(kind, which)) for which in range(count)]).astype(int)
        return np.flatnonzero((picture[places[:, 1], places[:, 0]] == GOLD).all(axis=1))

    assert set(BUILD_ROAD + lit("edge", 72)) == human.table.legal("road")
    assert set(BUILD_SETTLEMENT + lit("corner", 54)) == human.table.legal("settlement")


def test_a_key_shows_the_policys_favourite_moves():
    scores = np.zeros(ACTIONS)
    human = Human(Table(position({"hand": RICH})), advice=lambda step, seat: scores)
    plain = human.picture()
    human.send(pygame.KEYDOWN, key=pygame.K_h)
    advised = human.picture()
    scores[action("roll")] = 9  # not legal, so not shown
    assert (advised != plain).any() and (human.picture() == advised).all()
    scores[action("city at desert N")] = 1
    assert (human.picture() != advised).any()
    human.match.scene.advice = None  # then it shows the bot's move
    assert (human.picture() != plain).any()
    human.send(pygame.KEYDOWN, key=pygame.K_h)
    assert (human.picture() == plain).all()


def test_opponents_cards_are_hidden_from_a_player_but_not_from_a_spectator():
    def picture(resource, card, seat):
        thief, victim = {"cards": {card: 1}}, {"hand": {resource: 2}}
        start = position({}, thief, victim, turn=1, phase="steal", dice=[3, 4], robber="brick9")
        scene = Table(start).play("steal from seat +1").game.scene()
        scene.seat = seat
        return scene.frame()

    for seat, same in (0, True), (2, False), (None, False):
        a, b = picture("ore", "knight", seat), picture("wool", "victory_point", seat)
        assert np.array_equal(a, b) == same


def test_the_log_tells_what_happened():
    table = Table(position({"hand": {"ore": 4}}, phase="roll")).roll(4)
    table.play("trade ore for wood", "road at desert E", "end turn")
    told = log.lines(table.game.arrays["log"], 3, viewer=None)
    assert [line[:3] for line in told] == [
        (0, "rolls 4", ()),
        (0, "gets", (1,)),
        (1, "gets", (4,)),
        (0, "gives the bank", (4, 4, 4, 4)),
        (0, "builds a road", ()),
    ]
    table.game.reset()
    assert not log.lines(table.game.arrays["log"], 3, viewer=None)


def test_an_offer_of_any_cards_is_drafted_sent_and_closed_with_the_mouse():
    hands = {"hand": {"wood": 3, "wool": 2}}, {}, {"hand": {"ore": 1, "grain": 1}}
    human = Human(Table(position(*hands), trading=True))
    human.bots = lambda: np.full((1, 3), min(human.table.legal()))  # whoever can, accepts
    wood, wool = Target("give", 0), Target("give", 2)
    human.click(Target("trade"), wood, SEND, CLEAR, wood, wood, wool, wool, wool, Target("ask", 2))
    human.click(Target("ask", 4), Target("ask", 3), SEND)
    human.window.tick(1)
    human.click(Target("partner", 0), Target("partner", 1))
    assert human.table[0]["hand"] == {"wood": 1, "wool": 1, "grain": 1, "ore": 1}
    assert human.table[2]["hand"] == {"wood": 2, "wool": 1}
    words = [line.words for line in human.match.scene.history.lines]
    assert words == ["offers", "refuses", "accepts", "gives White"]


@pytest.mark.parametrize(
    ("hand", "clicks", "answer"),
    [
        ({"ore": 1}, [ACCEPT], "accept offer"),
        ({"ore": 1}, [REFUSE], "refuse offer"),
        ({"ore": 1}, [Target("offers")], "refuse offer"),
        ({"ore": 1}, [Target("mute", 2)], "refuse offer"),
        ({"ore": 1}, [Target("mute", 1), ACCEPT], "accept offer"),
        ({}, [], "refuse offer"),
    ],
)
def test_offers_are_answered_by_the_human_or_for_them(hand, clicks, answer):
    offer = {"give": {"wool": 1}, "ask": {"ore": 1}}
    start = position({"hand": hand}, {}, {"hand": {"wool": 1}}, turn=2, offer=offer)
    human = Human(Table(start, trading=True))
    assert human.match.steps == (not clicks)
    human.click(*clicks)
    assert human.match.steps == 1 and human.last_move() == action(answer)


def test_undo_goes_back_as_far_as_the_last_draw():
    human = Human(Table(position({"hand": RICH})))
    undo, city = Target("undo"), paths_to(action("city at desert N"), 0, 3)[0]

    def click_undo():
        human.click(undo)
        human.window.tick(0)

    human.click(Target("build", 3))  # draws a card
    drawn = human.table.game.dump_position()
    human.click(*city, Target("hand", 0), Target("bank", 1), Target("go"))
    for steps in 3, 2, 1, 1:
        click_undo()
        assert human.match.steps == len(human.match.scene.history.entries) == steps
    assert human.table.game.dump_position() == drawn
    human.click(*city)
    assert human.last_move() == action("city at desert N") and human.match.scene.history.can_undo


def test_undo_does_not_give_back_a_refused_offer():
    human = Human(Table(position({"hand": RICH}), trading=True))
    for made in 1, 2, 3:
        human.click(Target("trade"), Target("give", 0), Target("ask", made), SEND)
        human.window.tick(1)
        human.send(pygame.KEYDOWN, key=pygame.K_u)
        assert human.match.humans_turn and human.table["offers_made"] == made


def test_a_counter_offer_begins_from_the_offer_and_is_sent_with_the_mouse():
    offer = {"give": {"wool": 1}, "ask": {"ore": 1}}
    start = position({"hand": {"ore": 1}}, {}, {"hand": {"wool": 2}}, turn=2, offer=offer)
    human = Human(Table(start, trading=True, counter_offers=True))
    human.bots = lambda: np.full((1, 3), min(human.table.legal()))  # whoever can, agrees
    human.click(COUNTER, Target("ask", 2), SEND)
    human.window.tick(0.2)
    assert (human.table[0]["hand"], human.table[2]["hand"]) == ({"wool": 2}, {"ore": 1})
    assert not human.match.scene.history.can_undo


@pytest.mark.parametrize("muted", [False, True])
def test_an_opponents_counter_offer_is_taken_with_a_click_unless_they_are_muted(muted):
    start = position({"hand": {"wood": 2}}, {"hand": {"ore": 1}})
    human = Human(Table(start, trading=True, counter_offers=True))
    answers = [action("counter 1 ore for 2 wood"), action("refuse offer")]
    human.bots = lambda: np.full((1, 3), answers[human.table.mover - 1])
    human.click(*[Target("mute", 1)] * muted, Target("trade"), Target("give", 0), Target("ask", 4))
    human.click(SEND)
    human.window.tick(1)
    human.click(Target("partner", 0))
    assert human.table[0]["hand"] == ({"wood": 2} if muted else {"ore": 1})
    assert "end turn" in human.table.names()


def test_hints_tell_roads_apart_and_leave_the_pieces_in_sight():
    scores = np.zeros(ACTIONS)
    human = Human(Table(position({"hand": RICH})), advice=lambda step, seat: scores)
    p, roads = human.table.game.positions[0], human.table.legal("road")
    assert hints.describe(p, action("road at desert E")) == "road south to 6·3"
    assert len({hints.describe(p, road) for road in roads}) == len(roads)
    scores[list(roads)], plain = 1, human.picture()
    human.send(pygame.KEYDOWN, key=pygame.K_h)
    mine = (plain[:620, 250:700] == SEAT_COLOURS[0]).all(-1)
    assert (human.picture()[:620, 250:700][mine] == SEAT_COLOURS[0]).all(-1).mean() > 0.99


def test_a_game_goes_on_when_it_cannot_be_saved():
    def save(scene):
        raise RunError("the disk is full")

    human = Human(Table(position({"hand": RICH})))
    human.window.save = save
    human.click(Target("build", 3))
    human.send(pygame.KEYDOWN, key=pygame.K_q)
    assert human.match.steps == 1 and "lost. the disk is full" in human.window.prompt().text


def test_escape_backs_out_before_it_asks_to_quit():
    human = Human(Table(position({"hand": RICH}), trading=True))
    human.click(Target("build", 3))
    for begun in Target("hand", 0), Target("trade"):
        human.click(begun)
        human.send(pygame.KEYDOWN, key=pygame.K_ESCAPE)
        assert not human.window.question and not human.match.scene.cancel()
    for asked in True, False:
        human.send(pygame.KEYDOWN, key=pygame.K_ESCAPE)
        assert human.window.open and bool(human.window.question) == asked


def test_what_happened_since_your_turn_is_marked_and_the_log_scrolls():
    rich = {"hand": RICH}
    human = Human(Table(position(rich, rich, rich)))
    human.click(*paths_to(action("city at desert N"), 0, 3)[0], Target("go"))
    history = human.match.scene.history
    while len(history.lines) < 20 and human.table["turn"]:
        human.window.tick(0.4)
    others = [int(entry[log.ACTION]) for entry in history.entries[2:]]
    built = [move for move in others if BUILD_ROAD <= move < BUY_CARD]
    assert history.news() == 2 and built and set(built) <= set(history.new_pieces()) <= set(others)
    latest = human.picture()
    assert (latest[:620, :820] == NEWS).all(axis=-1).sum() > 100
    human.send(pygame.MOUSEWHEEL, y=99)
    assert (human.picture()[370:, 830:] != latest[370:, 830:]).any()
    human.send(pygame.MOUSEWHEEL, y=-99)
    assert (human.picture() == latest).all()
