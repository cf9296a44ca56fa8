"""A match as a video, with no display."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from math import ceil
from pathlib import Path

import pygame

from marl._utils.errors import MarlError
from marl.viewer.encoding import draft_of, encode
from marl.viewer.match import HOLD, Cast, Match
from marl.viewer.screen import Screen
from marl_envs.batch import Actions, Batch, Step

MAX_FRAMES = 100_000
FEWEST, MOST = 50, 500  # frames, unless a number is asked for
ENOUGH = 10  # seconds, after which no further episode is begun
TOP_RATE = 30  # frames a second
# How many times a match may be sped up so that all of it fits. Fast motion is soon unwatchable.
SPEED_UP, TURNS_SPEED_UP = 4, 40


@dataclass(frozen=True)
class Plan:
    rate: float  # frames a second
    pace: Fraction  # steps a frame
    episodes: int | None = None

    @property
    def hold(self) -> int:
        """The frames that show an episode's end."""
        return ceil(HOLD * self.rate)

    def frames(self, steps: int) -> int:
        return ceil(steps / self.pace) + self.hold


def record(
    batch: Batch, cast: Cast, path: Path, *, seed: int = 0, frames: int | None = None
) -> int:
    """Writes an MP4 or a GIF of a batch of one world, and returns its number of frames."""
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise MarlError(f"frames={frames} is not between 1 and {MAX_FRAMES:,}")
    tape: list[Actions] = []

    def taping(step: Step) -> Actions:
        tape.append(deepcopy(cast.act(step)))
        return tape[-1]

    with draft_of(path) as draft:
        # A game that can be saved replays its rehearsal exactly. Others are played afresh.
        replayed = frames is None and batch.snapshot() is not None
        match = Match(batch, replace(cast, act=taping) if replayed else cast, seed)
        plan = _real_time(match)
        if frames is None:
            plan, moves = _rehearse(match, plan), iter(tape)
            cast = replace(cast, act=lambda _: next(moves)) if replayed else cast
            match = Match(batch, cast, seed)
        screen = Screen(match)
        # Even sides, as MP4 needs.
        surface = pygame.Surface([side + side % 2 for side in screen.size])

        def pictures() -> Iterator[bytes]:
            for _ in islice(_moments(match, plan), frames or MOST):
                screen.draw(
                    surface, match.outcome.words if match.outcome else _speed_note(plan, batch)
                )
                yield pygame.image.tobytes(surface, "RGB")

        return encode(pictures(), surface.get_size(), plan.rate, draft)


def _real_time(match: Match) -> Plan:
    fps = Fraction(match.batch.fps)
    between = match.scene.smooth and fps < TOP_RATE
    pace = Fraction(1, TOP_RATE // fps) if between else Fraction(ceil(fps / TOP_RATE))
    return Plan(float(fps / pace), pace)


def _speed_note(plan: Plan, batch: Batch) -> str:
    speed = round(plan.rate * float(plan.pace) / batch.fps, 1)
    return f"{speed:g}×" if speed != 1 else ""


def _rehearse(match: Match, plan: Plan) -> Plan:
    """Plays unseen, to find how many episodes fit and how fast the first must go to do so."""
    speed_up = TURNS_SPEED_UP if match.batch.turn_based else SPEED_UP
    longest = ceil(speed_up * plan.pace * MOST)
    episodes = total = 0
    while total < max(FEWEST, ENOUGH * plan.rate):
        if episodes:
            match.advance()
        while not match.over and match.steps < longest:
            match.advance()
        if not episodes and match.over:
            plan = _squeeze(plan, match.steps)
        if total >= FEWEST and total + plan.frames(match.steps) > MOST:
            break
        episodes, total = episodes + 1, total + plan.frames(match.steps)
    return replace(plan, episodes=episodes)


def _squeeze(plan: Plan, steps: int) -> Plan:
    """`plan`, sped up if need be so that an episode takes at most a minute and `MOST` frames."""
    plan = replace(plan, rate=max(plan.rate, ceil(min(plan.frames(steps), MOST) / 60)))
    pace = Fraction(steps, MOST - plan.hold)
    return replace(plan, pace=max(plan.pace, Fraction(ceil(pace)) if pace > 1 else pace))


def _moments(match: Match, plan: Plan) -> Iterator[None]:
    """Brings the match to each moment that gets a frame."""
    count, clock = 0, Fraction(0)
    while True:
        while not match.over and match.steps + 1 <= clock:
            match.advance()
        match.scene.phase = 0 if match.over else float(clock - match.steps)
        for _ in range(plan.hold if match.over else 1):
            count += 1
            yield
        clock += plan.pace
        if match.over:
            if plan.episodes and match.episode >= plan.episodes and count >= FEWEST:
                return
            match.advance()
            clock = Fraction(0)
