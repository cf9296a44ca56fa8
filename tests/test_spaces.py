"""Every space's codec round-trips."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings
from hypothesis import strategies as st

from marl import MarlError
from marl.spaces.actions import ActionCodec
from marl.spaces.layouts import layout_of
from marl.spaces.nested import from_json, noted, to_json
from marl.spaces.observations import ObservationCodec, as_image
from marl_envs.batch import form_groups

small = st.integers(1, 4)
shapes = st.lists(small, max_size=3).map(tuple)
limits = st.sampled_from([(-1, 1), (2, 10), (-np.inf, np.inf), (0, np.inf), (-np.inf, 3), (5, 5)])
plain = st.one_of(
    st.builds(spaces.Discrete, small, start=st.integers(-3, 3)),
    st.lists(small, min_size=1, max_size=3).map(lambda n: spaces.MultiDiscrete(n, start=n)),
    st.just(spaces.MultiDiscrete([[2, 3], [4, 2]])),
    st.builds(spaces.MultiBinary, st.sampled_from([3, [2, 2]])),
    st.builds(
        lambda b, s, t: spaces.Box(*b, s, t),
        limits,
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(
        lambda s, t: spaces.Box(0, 9, s, t), shapes, st.sampled_from([np.int8, np.uint16, np.int64])
    ),
    st.just(spaces.Box(-500, 500, (2,), np.int32)),
    st.just(spaces.Box(0, 1, (3,), bool)),
    st.just(spaces.Box(np.array([0.0, -np.inf]), np.array([1.0, 7.0]), dtype=np.float64)),
)
image = st.sampled_from([spaces.Box(0, 255, s, np.uint8) for s in [(17, 16, 3), (2, 16, 19)]])


def nested(leaves):
    def group(inner):
        keyed = st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
        return keyed | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(leaves, group, max_leaves=5)


def close(space, a, b):
    return np.allclose(spaces.flatten(space, a), spaces.flatten(space, b), atol=1e-4)


@settings(max_examples=150)
@given(nested(plain | image))
def test_observations(space):
    space.seed(0)
    codec, observation = ObservationCodec(space), space.sample()
    row = np.ones(codec.length, codec.dtype)
    codec.encode(observation, row)
    decoded = codec.decode(codec.widen(row))
    assert space.contains(decoded)
    assert close(space, decoded, observation)
    assert from_json(json.loads(json.dumps(to_json(space)))) == space


@settings(max_examples=150)
@given(nested(plain))
def test_actions(space):
    space.seed(0)
    codec, action = ActionCodec(space), space.sample()
    assert close(space, codec.decode(codec.encode(action)), action)
    unit = codec.to_unit(codec.encode(action))
    assert close(space, codec.decode(codec.from_unit(unit)), action)
    for unit in codec.random(np.random.default_rng(0), (4,), None):
        assert space.contains(codec.decode(codec.from_unit(unit)))
        unit[len(codec.branches) :] = np.sign(unit[len(codec.branches) :])
        assert space.contains(codec.decode(codec.from_unit(unit)))


def test_random_actions_are_uniform_over_the_legal_ones():
    codec = ActionCodec(spaces.MultiDiscrete([4, 2]))
    mask = codec.flat_mask((np.array([0, 1, 0, 1]), np.array([1, 0])))
    drawn = codec.random(np.random.default_rng(0), (4000,), np.tile(mask, (4000, 1)))
    assert np.bincount(drawn[:, 0].astype(int)) / 4000 == pytest.approx([0, 0.5, 0, 0.5], abs=0.03)
    assert not drawn[:, 1].any()


def test_masks_may_be_nested_as_the_space_is():
    codec = ActionCodec(spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.Discrete(3)))
    assert codec.flat_mask({"a": [0, 1], "b": None}).tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "expected"),
    [
        ((36, 48, 3), np.uint8, 255, True),
        ((4, 84, 84), np.float32, 1, True),
        ((3, 3, 2), np.int8, 1, False),
        ((8, 8, 111), bool, 1, False),
        ((19, 19, 17), bool, 1, False),
    ],
)
def test_what_counts_as_an_image(shape, dtype, high, expected):
    assert bool(as_image(spaces.Box(0, high, shape, dtype))) == expected


@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(4000),
        spaces.Sequence(spaces.Sequence(spaces.Discrete(2))),
        spaces.Graph(spaces.Discrete(2), None),
    ],
)
def test_unsupported_spaces_are_refused_by_name(space):
    with pytest.raises(MarlError, match=type(space).__name__):
        ObservationCodec(spaces.Dict(inner=space))


def test_groups_go_by_name_and_spaces_and_clashes_are_numbered():
    two, three = (spaces.Discrete(2),) * 2, (spaces.Discrete(3),) * 2
    groups = form_groups({"a_0": two, "boss": two, "a_1": three, "a_2": two})
    found = {group.name: group.agents for group in groups}
    assert found == {"a_0": ("a_0", "a_2"), "boss": ("boss",), "a_1": ("a_1",)}


@given(nested(plain | image))
def test_a_batch_of_observations_is_encoded_as_each_is(space):
    codec, many = ObservationCodec(space), batch_space(space, 3)
    many.seed(0)
    batch, (rows, singly) = many.sample(), np.zeros((2, 3, codec.length), codec.dtype)
    codec.encode(batch, rows)
    for one, row in zip(iterate(many, batch), singly, strict=True):
        codec.encode(one, row)
    np.testing.assert_equal(rows, singly)


def stored(space, observation):
    codec = ObservationCodec(from_json(json.loads(json.dumps(to_json(space)))))
    codec.encode(observation, row := np.zeros(codec.length, codec.dtype))
    return codec, codec.widen(row)


JOB = spaces.Dict(kind=spaces.Discrete(3), size=spaces.Box(0, 1, (2,)))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(6, min_length=0, charset="ab é字"),
        spaces.Sequence(JOB),
        spaces.Sequence(JOB, stack=True),
        spaces.Dict(jobs=spaces.Sequence(spaces.Box(0, 1, (1,))), task=spaces.Text(20)),
    ],
)
def test_text_and_sequences_round_trip(space):
    space.seed(0)
    for observation in (space.sample() for _ in range(5)):
        codec, row = stored(space, observation)
        assert data_equivalence(codec.decode(row), observation)


def test_a_sequence_is_a_list_of_entities_with_a_limit():
    space = spaces.Sequence(spaces.Discrete(2))
    space.max_length = 3
    assert stored(space, (1, 0))[1].tolist() == [0, 1, 1, 1, 0, 2, 0, 0, 0]
    ((part,),) = map(layout_of, form_groups({"a": (space, spaces.Discrete(2))}))
    assert (part.count, part.size, part.mask) == (3, 3, 2)
    with pytest.raises(ValueError, match=r"4 items.*max_length"):
        stored(space, (0, 0, 0, 0))


@pytest.mark.parametrize("first", [False, True])
def test_a_large_image_is_averaged_down(first):
    frame = np.zeros((65, 33, 3), np.uint8)
    frame[5, 2], frame[64] = (80, 160, 240), 255  # the last line fills no block
    expected = np.zeros((16, 16, 3))
    expected[1, 1] = 10, 20, 30
    frame, expected = (np.moveaxis(x, 2, 0) if first else x for x in (frame, expected))
    codec, row = stored(noted(spaces.Box(0, 255, frame.shape, np.uint8), image_size=16), frame)
    np.testing.assert_equal(row, expected.ravel())
    assert codec.decode(row).shape == frame.shape
