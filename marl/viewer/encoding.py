"""Turns a stream of pictures into a video file, with ffmpeg."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import imageio_ffmpeg

from marl._utils.errors import MarlError, RunError

H264 = "-c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart"
SMALL = "-vf scale=min(420\\,iw):-2 -c:v libx264 -preset veryfast -crf 30 -movflags +faststart"
LOSSLESS = "-c:v libx264rgb -preset ultrafast -qp 0"
# Flat colours need no dithering, and without it the parts that stand still cost nothing.
PALETTE = "-vf palettegen=max_colors=192 -update 1"
INDEXED = "-lavfi paletteuse=dither=none:diff_mode=rectangle"


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A plainly named file to write, which becomes `path` only if all goes well."""
    suffix = path.suffix.lower()
    if suffix not in (".mp4", ".gif"):
        raise MarlError(f"a video's name must end in .mp4 or .gif, and {str(path)!r} does not")
    try:
        with suppress(FileNotFoundError):
            os.close(os.open(path, os.O_RDWR))  # whatever is there must be ours to replace
        folder = TemporaryDirectory(prefix=".video-", dir=path.absolute().parent)
    except OSError as error:
        raise MarlError(f"cannot write {str(path)!r}: {error.strerror}") from None
    with folder:
        draft = Path(folder.name, "draft" + suffix)
        yield draft
        draft.replace(path)


def encode(pictures: Iterable[bytes], size: tuple[int, int], rate: float, draft: Path) -> int:
    """Writes RGB `pictures` to a file from `draft_of`, one at a time, and counts them."""
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {rate} -i -"
    if draft.suffix == ".mp4":
        return _ffmpeg(f"{source} {H264} {draft.name}", draft.parent, pictures)
    # A palette needs every frame. Passing through a file keeps them out of memory.
    count = _ffmpeg(f"{source} {LOSSLESS} frames.nut", draft.parent, pictures)
    _ffmpeg(f"-i frames.nut {PALETTE} palette.png", draft.parent)
    _ffmpeg(f"-i frames.nut -i palette.png {INDEXED} {draft.name}", draft.parent)
    return count


def shrunk(video: Path) -> bytes:
    """A copy that is small enough to embed in a page. `video` has a plain name, in scratch."""
    _ffmpeg(f"-i {video.name} {SMALL} small.mp4", video.parent)
    return video.with_name("small.mp4").read_bytes()


def _ffmpeg(options: str, folder: Path, pictures: Iterable[bytes] = ()) -> int:
    """Runs in `folder`, so that ffmpeg never reads meaning into a user's path."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *options.split()]
    count = 0
    with TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stderr=log)
        assert process.stdin
        try:
            for picture in pictures:
                try:
                    process.stdin.write(picture)
                except BrokenPipeError:  # it has stopped, and its log says why
                    break
                count += 1
        finally:
            process.communicate()
        if process.returncode:
            log.seek(0)
            reason = log.readline().decode(errors="replace").strip()
            raise RunError(f"ffmpeg could not write the video: {reason or process.returncode}")
    return count
