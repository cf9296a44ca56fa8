"""Entities: how they are declared, and the set network that reads them."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import marl
import toys
from marl.networks.spec import NetworkSpec
from marl.policies.build import build_policy
from marl.replay.rewards import Rewards
from marl.spaces.inputs import Inputs
from marl.spaces.layouts import layout_of
from marl_envs import make_batch
from marl_envs.batch import Group
from marl_envs.catalog import CATALOG
from marl_envs.entities import parse_layout

SHORT = {"max_cycles": 5, "continuous_actions": True}


def group_of(space, layout=()):
    return Group("agent", ("agent_0", "agent_1"), slice(0, 2), space, spaces.Discrete(3), layout)


def outputs(net, rows):
    ones = torch.ones(rows.shape[:2], dtype=torch.long)
    return net(Inputs(rows[:, :, None], ones, ones.bool()))


@given(
    st.integers(1, 7),
    st.sampled_from([{}, {"position": [0, 1], "origin": [0, 1]}]),
    st.sampled_from([1, 40]),
)
def test_order_and_absent_entities_change_no_output(count, located, rows):
    torch.manual_seed(count)
    layout = parse_layout(
        [{"size": 2}, {"size": 3, "count": count, "mask": 2} | located], 2 + 3 * count
    )
    group = group_of(spaces.Box(-9, 9, (2 + 3 * count,)), layout)
    net = build_policy(group, NetworkSpec(kind="q", network="set"))
    own, things = (
        torch.randn(2, rows, 2).round(),
        torch.randn(2, rows, count, 3).round(),
    )  # with ties
    things[0, 0, 0, 2] = 1

    def found(things):
        return outputs(net, torch.cat([own, things.flatten(2)], -1))

    absent = (things[..., 2:] <= 0) * torch.tensor([5.0, -3, -1])
    torch.testing.assert_close(found((things + absent)[:, :, torch.randperm(count)]), found(things))
    assert not torch.allclose(found(things + torch.tensor([1, 0, 0])), found(things))


@pytest.mark.parametrize("critic", ["pooled", "factored"])
def test_the_order_of_teammates_changes_no_value(critic):
    with toys.looping("marl/spread-v0", "maddpg", SHORT | {"N": 5}, 100, critic=critic) as loop:
        learner = loop.learners["agent"]
    batch, order = learner.sampler.sample(8, 1, Rewards(0.9)), torch.tensor([3, 0, 4, 1, 2])
    features, critic = learner.policy.encoder(batch.inputs), learner.critics[0]
    expected = critic(batch.inputs, features, batch.actions)[order]
    torch.testing.assert_close(
        critic(batch.inputs, features[order], batch.actions[order]), expected
    )


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([{"size": 2, "count": 3}], "hold 6 values, but the observation has 8"),
        ([{"size": 2, "count": 4, "position": [0, 2]}], "size 2 has no column 2"),
        ([{"size": 8, "mask": 0}], "need a count"),
        ([{"size": 8, "mask_of": "items"}], "no list 'items'"),
        ([{"length": 8}], "size: Field required"),
    ],
)
def test_a_layout_that_does_not_match_is_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        parse_layout(parts, 8)


@pytest.mark.parametrize("env", CATALOG)
def test_the_built_in_layouts_match_their_observations(env):
    batch = make_batch(env)
    for group in (group for group in batch.groups if group.layout):
        size = batch.now.observations[group.name].shape[-1]
        assert parse_layout(group.layout, size) == group.layout


def test_spaces_show_entities_by_a_mask_beside_a_table():
    table, flags = spaces.Box(-1, 1, (30, 16)), spaces.MultiBinary(30)
    layout = layout_of(group_of(spaces.Dict(own=spaces.Discrete(2), items=table, items_mask=flags)))
    assert [(p.count, p.size, p.mask_of) for p in layout] == [
        (30, 16, None),
        (None, 2, None),
        (None, 30, "items"),
    ]
    assert not layout_of(group_of(table))  # it may be a board
    assert layout_of(group_of(table), matrices=True)[0].count == 30


@pytest.mark.parametrize(
    ("space", "cnns"),
    [
        (spaces.Box(-1, 1, (30, 16)), 0),
        (spaces.Box(0, 1, (28, 28)), 1),
        (spaces.Box(0, 255, (30, 16), np.uint8), 1),
    ],
)
def test_a_table_is_not_a_picture(space, cnns):
    assert (
        len(build_policy(group_of(space), NetworkSpec(kind="q", network="mlp")).encoder.cnns)
        == cnns
    )


def test_a_set_network_learns_from_a_masked_table():
    class Search(toys.Quiz):
        """The cue is the one row that is present."""

        sees = spaces.Dict(rows=spaces.Box(0, 1, (5, 3)), rows_mask=spaces.MultiBinary(5))

        def see(self, agent):
            rows, place = (
                np.eye(3, dtype=np.float32)[self.rng.integers(3, size=5)],
                self.rng.integers(5),
            )
            rows[place] = np.eye(3)[self.cue]
            return {"rows": rows, "rows_mask": np.arange(5) == place}

    with toys.looping(lambda: Search(), "dqn", {}, 600, lr=0.02, update_every=4) as loop:
        assert loop.plan.chosen["network"] == "set"
        assert toys.mean_return(loop.snapshot(), Search()) == 1


def test_a_policy_plays_and_trains_on_with_other_numbers_of_agents(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_, **__: None)

    def train(name, count, **settings):
        arguments, out = SHORT | {"N": count}, tmp_path / name
        return marl.train(
            "marl/spread-v0",
            "maddpg",
            arguments,
            toys.QUICK | settings,
            0,
            80,
            None,
            out,
            quiet=True,
        )

    six = train("six", 6)
    for count in (2, 9):
        assert len(marl.evaluate(six, 2, env_args={"N": count})["returns"]) == count
    nine = train("nine", 9, init_from=six.folder, lr=0)
    weights = (marl.load(run)._snapshot.nets["agent"].mlp.weight for run in (six, nine))
    assert torch.equal(*weights)
    with pytest.raises(marl.MarlError, match=r"has size 3.*network=set and share_weights=true"):
        marl.evaluate(train("flat", 3, network="mlp"), 2, env_args={"N": 4})


@pytest.mark.parametrize("algo", ["maddpg", "mappo"])
def test_a_loop_takes_over_from_one_with_fewer_agents(algo):
    with (
        toys.looping("marl/spread-v0", algo, SHORT, 200) as three,
        toys.looping("marl/spread-v0", algo, SHORT | {"N": 5}) as five,
    ):
        five.inherit(three)
        old, new = three.learners["agent"], five.learners["agent"]
        for name in ("policy", "critics" if algo == "maddpg" else "critic"):
            torch.testing.assert_close(*(getattr(x, name).state_dict() for x in (old, new)))
        for _ in range(20):
            five.advance(0.5)
        assert five.steps > 200 and new.updates > old.updates


def test_a_board_beside_entities_keeps_its_order():
    space = spaces.Dict(
        board=spaces.Box(0, 1, (3, 3)),
        units=spaces.Box(0, 1, (4, 2)),
        units_mask=spaces.MultiBinary(4),
    )
    net = build_policy(group_of(space), NetworkSpec(kind="q", network="set"))
    found = outputs(net, torch.eye(21)[[0, 3]].expand(2, -1, -1))
    assert not torch.allclose(found[:, 0], found[:, 1])


def test_an_action_that_picks_an_entity_follows_it():
    parts = [{"size": 1}, {"size": 2, "count": 2, "position": [0], "first_action": 1}]
    group = group_of(spaces.Box(-9, 9, (5,)), parse_layout(parts, 5))
    net = build_policy(group, NetworkSpec(kind="q", network="set"))
    net.mlp.layers[-1].weight.data[..., :3] = net.mlp.layers[-1].bias.data[..., :3] = 0
    rows = torch.randn(2, 6, 5)
    found, swapped = outputs(net, rows), outputs(net, rows[..., [0, 3, 4, 1, 2]])
    torch.testing.assert_close(swapped, found[..., [0, 2, 1]])
    assert not torch.allclose(swapped, found)
    with pytest.raises(marl.MarlError, match="first_action needs"):
        parts[1]["first_action"] = 2
        build_policy(group_of(group.observation_space, parse_layout(parts, 5)), net.spec)
