"""Users' text, made safe for a terminal and for a shell, and fitted to the terminal's width."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

PLAIN_WIDTH = 80  # of long lists that are written to a file or a pipe
SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def printable(text: str) -> str:
    """Users' names must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(thing: object, most: int | None = None) -> str:
    """Its text without line breaks, cut to `most` characters."""
    return " ".join(str(thing).split())[:most]


def assignments(values: Mapping[str, Any], default: Callable[[Any], str] | None = None) -> str:
    """`a=1 b=[2,3]`, as `--set` takes them. `default` names what JSON cannot hold."""
    compact = json.JSONEncoder(separators=(",", ":"), default=default).encode
    return " ".join(f"{key}={compact(value)}" for key, value in values.items())


def say(text: str, file: IO[str] | None = None) -> None:
    """`print`, for text that a person reads."""
    print(fitted(text, file or sys.stdout), file=file)


def fitted(text: str, file: IO[str]) -> str:
    """Printable text, wrapped for a terminal. In a file or a pipe, each line stays whole."""
    text = printable(text)
    return wrapped(text, shutil.get_terminal_size().columns) if file.isatty() else text


def wrapped(text: str, width: int) -> str:
    """Breaks long lines between words. A path that is longer than a line is left whole."""
    return "\n".join(_wrap(line, width) if len(line) > width else line for line in text.split("\n"))


def _wrap(line: str, width: int) -> str:
    if line.startswith("  marl "):
        return _wrap_command(line, width)
    # The rest goes below the second column of a table, or else a little to the right.
    column = re.match(r" *\S+ {2,}", line[: width // 2])
    indent = " " * (column.end() if column else len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _wrap_command(line: str, width: int) -> str:
    """With the shell's sign for a line that continues, so that it can still be pasted."""
    lines = [" "]
    for word in SHELL_WORD.findall(line):
        if len(lines[-1]) + len(word) + 3 > width:
            lines.append("   ")
        lines[-1] += f" {word}"
    return (" ^\n" if sys.platform == "win32" else " \\\n").join(lines)


def command(*words: str | Path) -> str:
    """A command that can be pasted into a shell, which on Windows is cmd.exe."""
    paths = (f"./{w}" if isinstance(w, Path) and str(w)[0] == "-" else str(w) for w in words)
    quote = _quote_for_cmd if sys.platform == "win32" else shlex.quote
    return " ".join(map(quote, ["marl", *paths]))


def _quote_for_cmd(word: str) -> str:
    """`subprocess.list2cmdline` would leave & and | outside the quotes."""
    if re.fullmatch(r"[\w.:=/\\-]+", word):
        return word
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
