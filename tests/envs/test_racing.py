import numpy as np
import pygame
import pytest

from envs.episodes import always, at_random, bot, play, step
from marl_envs import make_batch
from marl_envs.racing import rules, sensors, tracks

COAST, FLAT_OUT, BRAKE = always((0, 0, 0)), always((0, 1, 0)), always((0, 0, 1))
TRACKS = ["oval", "park", "alpine", "random"]


def racing(worlds=1, **arguments):
    return make_batch("marl/racing-v0", worlds, seed=0, **arguments)


def straight(*cars, **arguments):
    """Cars given as `(x, y, heading, speed)` on the oval, whose start line is at the origin."""
    game = racing(cars=len(cars), track="oval", **arguments)
    game.reset()
    for car, (x, y, heading, speed) in zip(game.arrays["cars"][0], cars, strict=True):
        car["x"], car["y"], car["heading"] = x, y, heading
        car["vx"], car["vy"] = speed * np.cos(heading), speed * np.sin(heading)
        rules.locate(car, game.gates(0))
        car["start"] = car["furthest"] = car["milestone"] = car["progress"]
    return game


def drive(game, policy, steps):
    """Each car's return over some steps."""
    return sum(step(game, policy).rewards[0].astype(float) for _ in range(steps))


def car(game, field):
    return game.arrays["cars"][field][0, 0]


def seen(game):
    return game.now.observations["car"][0, 0]


def centres(gates):
    return gates["x"] + 1j * gates["y"]


@pytest.mark.parametrize(("name", "length"), [("oval", 2000), ("park", 3300), ("alpine", 5800)])
def test_named_tracks_have_their_lengths(name, length):
    assert tracks.named(name)["along"][-1] == pytest.approx(length, rel=0.01)


def test_tracks_close_and_never_come_near_themselves():
    rng = np.random.default_rng(0)
    for gates in [*map(tracks.named, tracks.LAYOUTS), *(tracks.generate(rng) for _ in range(30))]:
        points, length = centres(gates), gates["along"][-1]
        assert points[0] == points[-1] and len(gates) <= tracks.MOST_GATES
        turned = np.angle(np.diff(points) / (gates["dx"] + 1j * gates["dy"])[:-1])
        assert np.abs(turned).max() <= tracks.GATE_TURN / 2 + 1e-9
        along = np.arange(0, length, 8)
        samples = np.interp(along, gates["along"], points)
        apart = np.abs((along[:, None] - along + length / 2) % length - length / 2) > 60
        assert np.abs(samples[:, None] - samples)[apart].min() > 2 * tracks.BARRIER


def test_each_episode_gets_a_new_track_from_the_seed():
    game = racing(2, track="random")
    lengths = []
    for seed in (5, None, 5):
        game.reset(seed)
        lengths += [game.gates(world)["along"][-1] for world in range(2)]
    assert len(set(lengths)) == 4 and lengths[:2] == lengths[4:]


def test_too_many_generated_tracks_are_refused():
    with pytest.raises(ValueError, match="allows 65,536 worlds"):
        racing(70_000, track="random")


def test_range_finders_agree_with_testing_every_edge():
    gates, rng = tracks.named("alpine"), np.random.default_rng(0)
    points, across = centres(gates), tracks.HALF_WIDTH * 1j * (gates["dx"] + 1j * gates["dy"])
    edges = np.stack([points + across, points - across])
    starts, sides = edges[:, :-1], np.diff(edges)
    for cell in [*range(len(gates) - 1)] * 3:
        share, offset = rng.random(), rng.uniform(-1, 1)
        origin = (points + offset * across)[cell : cell + 2] @ (1 - share, share)
        ray = np.exp(1j * np.angle(across[cell]) + 1j * rng.choice((-1, 1)) * rng.normal(1.57, 0.4))
        start, side = (starts - origin) / ray, sides / ray  # the ray is now the real axis
        crossing = -start.imag / side.imag
        reach = (start + crossing * side).real[(crossing >= 0) & (crossing <= 1)]
        found = sensors.find_range(gates, cell, origin.real, origin.imag, ray.real, ray.imag)
        assert found == pytest.approx(min(reach[reach > 0].min(), sensors.RAY_RANGE))


def test_sensors_on_a_straight():
    game = straight((10, 3, 0, 0), (30, 0, 0, 0), (10, 6, 0, 0), (40, -1.5, 0, 0), (90, 3, 0, 0))
    step(game, COAST)
    assert seen(game)[: sensors.RANGES] == pytest.approx((0, 3 / 7, 0))
    assert seen(game)[sensors.RANGES + np.array([0, 9, 18])] == pytest.approx((0.1, 2, 0.04))
    nearness = np.zeros(sensors.SECTORS)
    nearness[[4, 10]] = 1 - np.hypot(20, 3) / 50, 1 - 3 / 50  # the nearer of two, and one alongside
    assert seen(game)[sensors.OPPONENTS : sensors.SPEEDS] == pytest.approx(nearness)


def test_wheels_spin_on_grass_where_range_finders_read_nothing():
    game = straight((10, 8, 0.05, 10))
    step(game, FLAT_OUT)
    front, _, rear, _ = seen(game)[sensors.WHEELS : sensors.REVS]
    assert seen(game)[sensors.ANGLE] == pytest.approx(0.05)
    assert front == pytest.approx(seen(game)[sensors.SPEEDS]) and rear > 1.1 * front
    assert not seen(game)[sensors.RANGES : sensors.OPPONENTS].any()


def test_hidden_speeds_leave_no_trace():
    views = []
    for speed in (10, 40):  # both end the step at the same place
        probe = straight((0, 2, 0, speed))
        step(probe, COAST)
        game = straight((50 - car(probe, "x"), 2, 0, speed), hide_speeds=True)
        views.append(step(game, COAST).observations["car"][0, 0])
    assert views[0].shape == (34,) and views[0] == pytest.approx(views[1])


def test_equal_pedals_creep_and_the_brake_stops_without_reversing():
    game = straight((10, 0, 0, 0))
    drive(game, always((0, 0.5, 0.5)), 2 * rules.STUCK_STEPS)
    assert 4 < car(game, "vx") < 10 and game.now.acting.all()
    drive(game, BRAKE, 12)
    assert car(game, "vx") == pytest.approx(0, abs=1e-9)


def test_grip_limits_cornering_and_braking_takes_some_of_it():
    def sideways(action):
        game = straight((10, -6, 0, 40))
        drive(game, always(action), 6)
        return car(game, "vy")

    assert 6 < sideways((1, 0, 0)) < 13 * 0.75
    assert sideways((1, 0, 1)) < 0.9 * sideways((1, 0, 0))


def test_reward_is_progress():
    game = straight((10, 0, 0, 30))
    assert drive(game, FLAT_OUT, 10) == pytest.approx(0.1 * (car(game, "x") - 10))


def test_going_backwards_earns_nothing_and_nor_does_coming_back():
    game = straight((10, 0, np.pi, 20))
    assert drive(game, COAST, 8) == 0 and car(game, "progress") < -5
    game.arrays["cars"]["heading"], game.arrays["cars"]["vx"] = 0, 20
    assert drive(game, COAST, 7) == 0
    assert drive(game, COAST, 7) == pytest.approx(0.1 * (car(game, "x") - 10))
    assert game.now.stats["lap_completed"] == 0


def test_grass_earns_nothing_and_staying_on_it_ends_the_race():
    game = straight((10, 8.5, 0, 30))
    assert drive(game, FLAT_OUT, rules.STUCK_STEPS) == 0 and car(game, "x") > 100
    assert game.now.terminated.all() and car(game, "status") == rules.STUCK


def test_a_glancing_blow_is_one_hit_that_costs_its_damage():
    game = straight((10, 9, 0.3, 20))
    total = drive(game, COAST, 3)
    assert 0.1 < car(game, "damage") < 0.25 and total == pytest.approx(-20 * car(game, "damage"))
    assert game.now.stats["hits"] == 1 and car(game, "y") <= tracks.BARRIER - 1


def test_a_shunt_keeps_momentum_and_damages_both_cars():
    game = straight((10, 0, 0, 20), (16, 0, 0, 0))
    drive(game, COAST, 2)
    cars = game.arrays["cars"][0]
    assert cars["vx"] == pytest.approx((8, 12), abs=0.3)
    assert cars["damage"] == pytest.approx((9 / 24, 9 / 24), abs=0.01)
    assert cars["hits"].tolist() == [1, 1]


def test_cars_can_pass_close_by():
    game = straight((10, 0, 0, 30), (16, 2.1, 0, 0))
    drive(game, COAST, 4)
    assert not game.arrays["cars"]["damage"].any()


def test_a_wreck_leaves_and_the_others_race_on():
    game = straight((20, 9, np.pi / 2, 30), (10, 0, 0, 10))
    now = step(game, COAST)
    assert now.terminated.tolist() == [[True, False]] and now.acting.tolist() == [[False, True]]
    assert now.rewards[0, 0] == -20 and now.stats["position"].tolist() == [[2, 1]]
    assert np.isnan(now.stats["lap_time"][0, 0])
    last_seen = seen(game).copy()
    step(game, FLAT_OUT)
    assert not now.terminated.any() and now.rewards[0, 0] == 0 and now.rewards[0, 1] > 0
    assert np.array_equal(seen(game), last_seen)
    assert not now.observations["car"][0, 1, sensors.OPPONENTS : sensors.SPEEDS].any()


def test_a_car_that_stands_still_is_stuck_after_five_seconds():
    game = racing(cars=1)
    assert play(game, COAST)["steps"] == 40 and game.now.terminated.all()


def test_the_finish_and_the_time_limit_truncate():
    game = straight((-1, 0, 0, 16), (-30, 0, 0, 16), max_cycles=2)
    length = game.gates(0)["along"][-1]
    game.arrays["cars"]["lap"] += 1
    game.arrays["cars"]["furthest"] += length
    now = step(game, COAST)
    assert now.truncated.tolist() == [[True, False]] and now.rewards[0, 0] == pytest.approx(0.1)
    assert now.stats["lap_time"][0, 0] == pytest.approx(1 / 16, rel=0.01)
    assert step(game, COAST).truncated.tolist() == [[False, True]] and now.done[0]
    assert now.stats["lap_completed"].tolist() == [[1, 0]] and not now.terminated.any()


@pytest.mark.parametrize("track", TRACKS)
def test_the_bot_completes_every_track(track):
    results = play(racing(4, track=track, cars=8), bot)
    assert results["lap_completed"].mean() >= 0.95
    assert np.array_equal(results["position"].argsort(), results["lap_time"].argsort())
    assert results["mean_speed"] * results["lap_time"] == pytest.approx(results["distance"])


def test_the_bot_completes_a_slow_lap_without_its_speeds():
    assert play(racing(hide_speeds=True), bot)["lap_completed"].all()


def test_the_tight_track_needs_the_brake():
    results = play(racing(4, track="alpine"), lambda game: bot(game) * (1, 1, 0))
    assert not results["lap_completed"].any()


@pytest.mark.parametrize("track", ["oval", "park"])
def test_random_and_constant_actions_complete_no_lap(track):
    steering, throttle = np.meshgrid([-1, -0.05, 0, 0.02, 0.1, 0.3, 1], [0.2, 0.5, 1])
    constants = np.stack([steering, throttle, 0 * throttle], axis=2).reshape(-1, 1, 3)
    for policy in (at_random, always(constants)):
        assert play(racing(len(constants), track=track), policy)["track_covered"].max() < 0.5


def test_recorded_playthrough():
    results = play(racing(), bot)
    assert results["lap_time"][0] == pytest.approx((99.29, 98.38, 97.46, 96.71), abs=0.05)
    assert results["return"][0] == pytest.approx((331.89, 331.09, 330.29, 329.49), abs=0.05)


def test_the_left_arrow_steers_left_by_degrees():
    game = straight((10, 0, 0, 20))
    scene, locks = game.scene(), []
    for _ in range(4):
        step(game, always(scene.action({pygame.K_LEFT, pygame.K_UP})))
        locks.append(car(game, "steering"))
    assert locks == pytest.approx([0.35, 0.7, 1, 1]) and car(game, "y") > 0


def test_the_view_moves_on_to_a_car_that_is_still_racing():
    game = straight((20, 9, np.pi / 2, 30), (150, 0, 0, 10))
    scene = game.scene()
    before = scene.frame()[505, 480]
    step(game, COAST)
    assert tuple(scene.frame()[514, 480]) == (230, 159, 0) != tuple(before)
