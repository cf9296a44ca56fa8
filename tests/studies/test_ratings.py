import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from

import marl
from marl.evaluation.ratings import describe_ratings, fit, rate
from marl_envs.tennis.env import Tennis
from studies.helpers import TINY


def pair(wins, draws, losses):
    """Player 1's games against player 0."""
    counts = np.zeros((2, 2, 3), int)
    counts[1, 0] = wins, draws, losses
    return counts


def test_odds_of_ten_to_one_are_400_points():
    assert fit(pair(99, 1, 9))[0] == pytest.approx([0, 400])  # 100 to 10, with the extra draw


def test_a_player_who_never_wins_has_a_finite_rating_and_an_interval():
    rating, low, high = np.array(fit(pair(0, 0, 200)))[:, 1]
    assert rating == pytest.approx(-400 * np.log10(401))
    assert low < rating < high < 0


@pytest.mark.parametrize("teams", [2, 4])
def test_simulated_gaps_come_out_right_and_within_their_intervals(teams):
    truth, rng = np.array([0, 100, 400]), np.random.default_rng(0)
    strength = 10 ** (truth / 400)
    chances = strength[:, None] / (strength[:, None] + (teams - 1) * strength)
    fits = []
    for _ in range(500):
        wins = rng.binomial(200, chances)
        counts = np.stack([wins, 0 * wins, 200 - wins], -1) * (1 - np.eye(3))[..., None]
        fits.append(fit(counts, teams))
    ratings, low, high = np.moveaxis(fits, 1, 0)
    assert ratings.mean(0) == pytest.approx(truth, abs=4)
    assert np.mean(((low <= truth) & (truth <= high))[:, 1:]) == pytest.approx(0.95, abs=0.025)


@given(arrays(int, (4, 4, 3), elements=sampled_from([0, 1, 30, 1_000_000])))
def test_ratings_predict_each_players_total_of_points(counts):
    counts[range(4), range(4)] = 0
    ratings = fit(counts)[0]
    for a in range(4):
        surplus = 0
        for b in set(range(4)) - {a}:
            wins, draws, losses = counts[a, b] + counts[b, a, ::-1] + [0, 1, 0]
            expected = 1 / (1 + 10 ** ((ratings[b] - ratings[a]) / 400))
            surplus += wins + draws / 2 - (wins + draws + losses) * expected
        assert surplus == pytest.approx(0, abs=1e-3)


def test_two_greedy_runs_are_rated_on_their_distinct_games(bidding):
    runs = [str(bidding.folder / run.folder) for run in bidding.runs[:2]]
    result = rate(runs, episodes=60)
    assert result["distinct_games"][runs[0]] == {runs[1]: 2, "random": 60}
    assert "only 2 games were distinct" in describe_ratings(result)


def test_a_game_that_names_its_winner_is_rated_by_wins(tmp_path):
    args = {"competitive": True}
    run = marl.train("marl/tennis-v0", "ddpg", args, TINY, steps=40, out=tmp_path, quiet=True)
    result = rate([run], episodes=40)
    assert not result["paired"] and json.loads(json.dumps(result)) == result
    assert next(iter(result["ratings"])) == "scripted"
    assert result["ratings"]["random"] == {"rating": 0, "low": 0, "high": 0}
    assert result["ratings"]["scripted"]["low"] > 100
    alone = marl.evaluate(run, 40, against="random")
    assert result["win_rates"][str(tmp_path)]["random"] == alone["win_rate"]
    assert describe_ratings(result).splitlines()[1].endswith("  scripted")


def test_unlike_sides_are_compared_in_the_same_seat(tmp_path):
    marl.train("marl/tag-v0", "dqn", settings=TINY, steps=40, out=tmp_path, quiet=True)
    result = rate([str(tmp_path / "last.safetensors")], episodes=40)
    assert result["paired"]
    assert result["win_rates"]["scripted"]["random"] > 0.8
    assert result["win_rates"]["random"]["scripted"] < 0.2


class OwnTennis(Tennis):
    """A user's Game that has a bot."""


def test_a_users_bot_is_rated_too(tmp_path):
    args = {"competitive": True, "max_cycles": 40}
    run = marl.train(OwnTennis, "ddpg", args, TINY, steps=40, out=tmp_path, quiet=True)
    assert rate([run], episodes=2)["ratings"].keys() == {str(tmp_path), "random", "scripted"}


def test_a_game_without_a_bot_is_rated_without_one(bidding):
    keen = str(bidding.folder / bidding.runs[0].folder)
    ratings = rate([keen], episodes=60)["ratings"]
    assert list(ratings) == [keen, "random"] and ratings[keen]["low"] > 0


def test_what_cannot_be_rated_is_refused(spread, bidding):
    cooperative, other = (study.folder / study.runs[0].folder for study in (spread, bidding))
    refusals = {"two teams": [cooperative], "twice": [other, other], "--env": [other, cooperative]}
    for words, runs in refusals.items():
        with pytest.raises(marl.MarlError, match=words):
            rate(runs)
