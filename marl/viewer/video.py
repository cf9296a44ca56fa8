"""A match as a video, with no display."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import islice
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pygame
from imageio_ffmpeg import get_ffmpeg_exe, write_frames

from marl._utils.errors import MarlError
from marl.storage.archive import replacing
from marl.viewer.match import HOLD, Cast, Match
from marl.viewer.screen import Screen

MAX_FRAMES = 100_000
FEWEST, MOST = 50, 500  # frames, unless a number is asked for
ENOUGH = 10  # seconds, after which no further episode is begun
TOP_RATE = 30  # frames a second
# How many times a match may be sped up so that all of it fits. Fast motion is soon unwatchable.
SPEED_UP, TURNS_SPEED_UP = 4, 40
# What ffmpeg is told to write. The file's name says nothing, since it is a temporary one.
MP4 = "-preset veryfast -crf 20 -movflags +faststart -f mp4"
SMALL_MP4 = "-vf scale=min(420\\,iw):-2 -preset veryfast -crf 30 -movflags +faststart -f mp4"
LOSSLESS = "-c:v libx264rgb -pix_fmt rgb24 -preset ultrafast -qp 0 -f nut"
# Flat colours need no dithering, and without it the parts that stand still cost nothing.
PALETTE = "-vf palettegen=max_colors=192 -update 1 palette.png"
GIF = "-i palette.png -lavfi paletteuse=dither=none:diff_mode=rectangle -f gif"


class Timing(NamedTuple):
    rate: float  # frames a second
    pace: Fraction  # steps a frame

    @property
    def hold(self) -> int:
        """The frames that show an episode's end."""
        return ceil(HOLD * self.rate)


def record(
    cast: Cast, path: Path, seed: int = 0, frames: int | None = None, small: bool = False
) -> int:
    """Writes an MP4 or a GIF, and returns its number of frames. A `small` MP4 suits a web page."""
    formats = {".mp4": SMALL_MP4 if small else MP4, ".gif": GIF}
    if not (options := formats.get(path.suffix.lower())):
        raise MarlError(f"a video's name must end in .mp4 or .gif, and {str(path)!r} does not")
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise MarlError(f"frames={frames} is not between 1 and {MAX_FRAMES:,}")
    if os.path.isdir(path):
        raise MarlError(f"cannot write {str(path)!r}: it is a directory")
    with replacing(path) as partial:
        match = Match(cast, seed)
        timing = _real_time(match)
        if frames is None:  # the same seed plays the rehearsal again
            timing, match = _rehearse(match, timing), Match(cast, seed)
        screen, speed = Screen(match), round(timing.rate * float(timing.pace) / match.batch.fps, 1)
        surface = pygame.Surface([side + side % 2 for side in screen.size])  # as MP4 needs

        def pictures() -> Iterator[bytes]:
            for _ in islice(_moments(match, timing, endless=bool(frames)), frames or MOST):
                note = f"{speed:g}×" if speed != 1 else ""
                screen.draw(surface, match.outcome.words if match.outcome else note)
                yield pygame.image.tobytes(surface, "RGB")

        return encode(pictures(), surface.get_size(), timing.rate, partial, options)


def _real_time(match: Match) -> Timing:
    fps = Fraction(match.batch.fps)
    between = match.scene.smooth and fps < TOP_RATE
    pace = Fraction(1, TOP_RATE // fps) if between else Fraction(ceil(fps / TOP_RATE))
    return Timing(float(fps / pace), pace)


def _rehearse(match: Match, timing: Timing) -> Timing:
    """Plays an episode unseen. `timing` is sped up, to fit it in a minute and `MOST` frames."""
    speed_up = TURNS_SPEED_UP if match.batch.turn_based else SPEED_UP
    while not match.over:
        if match.steps >= speed_up * timing.pace * MOST:
            return timing
        match.advance()
    frames = min(ceil(match.steps / timing.pace) + timing.hold, MOST)
    timing = timing._replace(rate=max(timing.rate, ceil(frames / 60)))
    pace = Fraction(match.steps, MOST - timing.hold)
    return timing._replace(pace=max(timing.pace, Fraction(ceil(pace)) if pace > 1 else pace))


def _moments(match: Match, timing: Timing, endless: bool) -> Iterator[None]:
    """Brings the match to each moment that gets a frame."""
    count, clock = 0, Fraction(0)
    while True:
        while not match.over and match.steps + 1 <= clock:
            match.advance()
        match.scene.phase = 0 if match.over else float(clock - match.steps)
        for _ in range(timing.hold if match.over else 1):
            count += 1
            yield
        clock += timing.pace
        if match.over:
            another_fits = count + count / match.episode <= MOST
            if not (endless or count < FEWEST or (count < ENOUGH * timing.rate and another_fits)):
                return
            match.advance()
            clock = Fraction(0)


def encode(
    pictures: Iterable[bytes], size: tuple[int, int], rate: float, path: Path, options: str
) -> int:
    """Writes RGB `pictures` one at a time, and counts them. Any failure is an OSError."""
    name, count = f"file:{path.absolute()}", 0
    if options == GIF:  # its palette needs every frame, and a file keeps them out of memory
        with TemporaryDirectory(dir=path.parent) as scratch:
            count = encode(pictures, size, rate, Path(scratch, "frames"), LOSSLESS)
            for rest in PALETTE.split(), [*GIF.split(), name]:
                _ffmpeg("-i", "frames", *rest, folder=scratch)
        return count
    plain = {"codec": "libx264", "quality": None, "macro_block_size": 1}
    writer = write_frames(
        name, size, fps=rate, output_params=options.split(), ffmpeg_log_level="error", **plain
    )
    with closing(writer):
        next(writer)
        for picture in pictures:
            writer.send(picture)
            count += 1
    _ffmpeg("-i", name, "-c", "copy", "-f", "null", "-")  # the writer hides a failure at its end
    return count


def _ffmpeg(*options: str, folder: str | None = None) -> None:
    command = [get_ffmpeg_exe(), "-nostdin", "-y", "-v", "error", *options]
    if subprocess.run(command, cwd=folder, check=False).returncode:
        raise OSError("ffmpeg failed")
