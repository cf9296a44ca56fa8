"""Mistakes that PettingZoo's own tests let pass, and that would train the wrong thing."""

import random
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from marl._utils.errors import warn
from marl.adapters.apis import Adapter, AgentStep, random_action
from marl.adapters.failures import ANY_ERROR
from marl.spaces.actions import ActionCodec
from marl.spaces.nested import pick
from marl.spaces.observations import MASK, ObservationCodec, find_mask

COMPARED_STEPS = 25
SHARED_STATE = (
    "copies of the environment share state, so each changes the others' episodes. Look for a "
    "class attribute, a global or a default argument that is edited, and make it anew in "
    "__init__ or reset()"
)
_MASK_NAME = re.compile(r"mask|legal|avail|valid|allowed|possible_(action|move)", re.IGNORECASE)
_MASK_METHODS = ("action_masks", "action_mask", "get_action_mask", "get_avail_actions")


def warn_of_habits(world: Adapter, twin: Adapter) -> None:
    """Plays two new copies briefly. Their errors are left for real play to report."""
    found = []
    with suppress(*ANY_ERROR), _global_generators_kept():
        alone = _record(world)
        found += _other_masks(world, [step for steps in alone for step in steps if step.acting])
        disturbed = not _same(alone, _record(world, beside=twin))
        # If it differs from itself even alone, the twin's influence cannot be told.
        if disturbed and all(_same(alone, _record(world)) for _ in range(2)):
            found.append(SHARED_STATE)
    for message in found:
        warn(message)


def random_play(world: Adapter, seed: int) -> Iterator[list[AgentStep]]:
    """What each call reports, over one episode after another."""
    rng, actions = np.random.default_rng(seed), dict[Hashable, Any]()
    while True:
        steps = list(world.step(actions) if actions else world.reset(int(rng.integers(2**31))))
        actions = {
            s.agent: random_action(world.spaces(s.agent)[1], find_mask(s.observation, s.info), rng)
            for s in steps
            if s.acting
        }
        world.warn_of_one_list()
        yield steps


def warn_of_lost_values(codec: ObservationCodec, group: str, observation: Any) -> None:
    """Warns if whole-number parts of the space cannot hold what an observation has in them."""
    for path, leaf, _, hot in codec.parts:
        if not hot and codec.dtype.kind == "f":
            continue
        value = np.asarray(pick(observation, path))
        if leaf.dtype.kind == "f" or value.dtype == leaf.dtype:
            continue
        if (value.astype(leaf.dtype) != value).any():
            warn(
                f"observations of {group!r} hold fractions or large numbers that their space's "
                f"dtype, {leaf.dtype}, loses: declare a Box with dtype=np.float32"
            )


def _record(world: Adapter, beside: Adapter | None = None) -> list[list[AgentStep]]:
    play, other, record = random_play(world, 0), beside and random_play(beside, 1), []
    for number in range(COMPARED_STEPS):
        # Sharing these two generators mixes no episodes up, so it is kept out of the comparison.
        random.seed(number)
        np.random.seed(number)
        record.append([_copied(step) for step in next(play)])
        if other:
            next(other)
    return record


def _copied(step: AgentStep) -> AgentStep:
    info = dict(step.info) if isinstance(step.info, Mapping) else {}
    return step._replace(observation=deepcopy(step.observation), info=info)


def _same(*records: list[list[AgentStep]]) -> bool:
    """Infos may hold anything, such as the time, so they are left out."""
    one, other = ([tuple(s._replace(info=None)) for steps in r for s in steps] for r in records)
    return data_equivalence(one, other)


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _other_masks(world: Adapter, steps: list[AgentStep]) -> list[str]:
    if any(find_mask(step.observation, step.info) is not None for step in steps):
        return []
    places: dict[str, None] = {}
    for step in islice(steps, 200):
        if options := ActionCodec(world.spaces(step.agent)[1]).options:
            places |= dict.fromkeys(_masks_in(step.observation, "observation", options))
            places |= dict.fromkeys(_masks_in(step.info, "info", options))
            places |= {f"{m}()": None for m in _MASK_METHODS if hasattr(world.env.unwrapped, m)}
    return [
        f"{place} looks like a mask, but is not read, so illegal moves will be played. Give "
        f'one flag for each action as observation["{MASK}"] or info["{MASK}"]'
        for place in islice(places, 1)
    ]


def _masks_in(value: Any, place: str, options: int) -> Iterator[str]:
    """The entries that have a mask's name, and a flag for each action or a list of actions."""
    for key, part in value.items() if isinstance(value, Mapping) else ():
        yield from _masks_in(part, f'{place}["{key}"]', options)
        if not _MASK_NAME.search(str(key)) or not isinstance(part, list | tuple | set | np.ndarray):
            continue
        with suppress(ValueError, TypeError):
            numbers = np.array(list(part), float)
            flags = numbers.shape[-1] == options and np.isin(numbers, (0, 1, -np.inf)).all()
            if flags or re.search("act|move|legal", str(key), re.IGNORECASE):
                yield f'{place}["{key}"]'
