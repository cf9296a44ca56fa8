"""How the shipped levels trade."""

import numpy as np
import pettingzoo
import pytest

import marl
from envs.settlers.table import ID, position
from marl_envs.settlers import actions as act

LEVELS = "easy", "medium", "hard"


def choice(level, start, **rules):
    """The level's next move, through `marl.load`."""
    env = pettingzoo.make("aec", ID, players=3, position=start, extra_features=True, **rules)
    env.reset(seed=0)
    agent = env.agent_selection
    return act.NAMES[marl.load(f"{ID}:{level}").act({agent: env.observe(agent)}, env.infos)[agent]]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("counters", [False, True])
def test_a_fine_offer_is_accepted_but_not_from_a_player_with_nine_points(level, counters):
    def answer(**offerer):
        needy = {"hand": {"grain": 2, "ore": 1, "wool": 3}}
        offer = {"give": {"ore": 2}, "ask": {"wool": 1}}
        start = position({"hand": {"ore": 2}} | offerer, needy, offer=offer)
        return choice(level, start, trading=True, counter_offers=counters)

    roads = ["desert NE", "desert E", "desert SE", "desert SW", "desert W"]
    leader = {"cities": ["desert N", "desert SE"], "roads": roads, "played": {"knight": 3}}
    assert (answer(), answer(**leader)) == ("accept offer", "refuse offer")


@pytest.mark.parametrize("level", LEVELS)
def test_a_refused_offer_is_ruled_out_for_the_rest_of_the_game(level):
    start, policy = position({"hand": {"wood": 2}}), marl.load(f"{ID}:{level}")
    env = pettingzoo.make("aec", ID, players=3, position=start, extra_features=True, trading=True)
    env.reset(seed=0)
    game, offer = env.unwrapped.game, act.NAMES.index("offer 1 wood for ore")

    def value():
        return policy.values({"player_0": env.observe("player_0")}, env.infos)["player_0"][offer]

    assert value() > 1e-3
    for move in offer, act.REFUSE, act.REFUSE, act.END_TURN:
        env.step(move)
    while not env.observe("player_0")["action_mask"][offer]:
        env.step(int(np.argmax(env.observe(env.agent_selection)["action_mask"])))
    assert game.positions[0]["turns"] == 3 and value() < 1e-12
