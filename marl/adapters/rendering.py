"""Whatever a user's `render()` gives, as an image."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl.adapters.failures import guarded
from marl_envs.batch import Array

TEXT_MODES = ("ansi", "text", "human")
MOST_LINES, MOST_COLUMNS = 100, 240
FONT_SIZE, MARGIN = 20, 16
PAPER, INK = (24, 26, 32), (230, 232, 236)


def render_modes(env: Any) -> Any:
    return (getattr(env, "metadata", None) or {}).get("render_modes") or ()


def rendered(env: Any) -> Any:
    """An image, or else the text that it returns or prints in one of its modes."""
    result, modes = _render(env), render_modes(env)
    for mode in TEXT_MODES:
        if result is None and mode in modes and "rgb_array" not in modes:
            # Only for this call, since in "human" mode step() would print too.
            bare = env.unwrapped
            before, bare.render_mode = getattr(bare, "render_mode", None), mode
            try:
                result = _render(env)
            finally:
                bare.render_mode = before
    return result


def image_from(render: Callable[[], Any], name: str) -> Array:
    """Uint8 `[height, width, 3]`."""
    result = None
    with guarded(name, "to draw"), suppress(NotImplementedError):
        result = render()
    if isinstance(result, str):
        return _typeset(result)
    pixels = np.asarray(result)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        raise MarlError(
            f"{name} cannot be drawn: with render_mode='rgb_array', render() should give text or "
            f"a [height, width, 3] array, not {list(pixels.shape) or type(result).__name__} "
            "(a Batch has frame() for this)"
        )
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        pixels = pixels * 255
    return pixels.astype(np.uint8)[..., :3]


def _render(env: Any) -> Any:
    with redirect_stdout(io.StringIO()) as printed:
        result = env.render()
    return (printed.getvalue() or None) if result is None else result


def _typeset(text: str) -> Array:
    import matplotlib
    from PIL import Image, ImageDraw, ImageFont
    from rich.text import Text

    lines = Text.from_ansi(text).plain.expandtabs().splitlines()[:MOST_LINES] or [""]
    lines = [line[:MOST_COLUMNS] for line in lines]
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSansMono.ttf")
    font = ImageFont.truetype(file, FONT_SIZE)
    width, height = round(font.getlength("M")), sum(font.getmetrics())
    # Short text gets room to spare, so that it keeps its size as it changes.
    columns, rows = max(40, *map(len, lines)), max(10, len(lines))
    image = Image.new("RGB", (columns * width + 2 * MARGIN, rows * height + 2 * MARGIN), PAPER)
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((MARGIN, MARGIN + row * height), line, INK, font)
    return np.array(image)
