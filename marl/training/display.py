"""What training shows: a progress bar on a terminal, and plain lines anywhere else."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from marl._utils.text import fitted

LINE_EVERY = 10.0  # seconds, at the most, between plain lines
BAR_WIDTH = 20


def figure(result: Mapping[str, Any], key: str) -> str:
    """A mean return or a rate, with its interval."""
    form = ".1%" if key.endswith("_rate") else ".2f"
    return _with_interval(result[key], result["intervals"][key], form)


def _with_interval(value: float, span: list[float] | None, form: str) -> str:
    return f"{value:{form}}" + (f" ({span[0]:{form}} to {span[1]:{form}})" if span else "")


def horizon(result: Mapping[str, Any]) -> str:
    """Words to follow a score whose episodes did not all end."""
    return f" in the first {result['horizon']:,} steps" if result.get("horizon") else ""


def describe(result: Mapping[str, Any], with_mean: bool = True) -> str:
    """An evaluation in a few lines."""
    returns = ", ".join(f"{agent} {value:.2f}" for agent, value in result["returns"].items())
    lines = [f"Returns over {result['episodes']} episodes{horizon(result)}: {returns}"]
    whose = " over the trained agents" if len(result["returns"]) > 1 else ""
    if with_mean and _constant_sum(result):
        lines.append("Their sum is always the same. To measure skill, add --against random")
    elif with_mean:
        lines.append(f"Mean{whose}, with its 95% interval: {figure(result, 'mean_return')}")
    if "win_rate" in result:
        lines.append(f"Won {figure(result, 'win_rate')} and lost {figure(result, 'loss_rate')}")
        if (games := result["distinct_games"]) < result["episodes"]:
            lines.append(f"Only {games} games were distinct, so the intervals count only those")
    if result["stats"]:
        lines.append("Stats: " + ", ".join(f"{k} {v:.4g}" for k, v in result["stats"].items()))
    if cut := result.get("cut_episodes"):
        lines.append(f"{cut} episodes were cut there, and may have no stats")
    if failed := result.get("failed_episodes"):
        lines.append(
            f"{failed} episodes crashed, and each counts as the worst that finished, or less"
        )
    return "\n".join(lines)


def describe_exploit(result: Mapping[str, Any]) -> str:
    lines = [
        f"A best response as {', '.join(side['agents'])} gains "
        + _with_interval(side["gain"], side["interval"], ".3f")
        for side in result["sides"]
    ]
    total = _with_interval(result["exploitability"], result["interval"], ".3f")
    lines.append(f"Exploitability{horizon(result)}, with its 95% interval: {total}")
    if failed := result["failed_episodes"]:
        lines.append(f"{failed} episodes crashed")
    return "\n".join([*lines, "This is a lower bound: more --steps may find a better response."])


def _constant_sum(result: Mapping[str, Any]) -> bool:
    """Whether agents' returns vary and their mean does not, as in a zero-sum game."""

    def varies(span: list[float] | None) -> bool:
        return span is not None and span[1] - span[0] > 1e-6

    spans = result["intervals"]
    among_themselves = "win_rate" not in result and not varies(spans["mean_return"])
    cancel = not result["mean_return"] and any(result["returns"].values())  # in a repeated game
    return among_themselves and (cancel or any(map(varies, spans["returns"].values())))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would end the process


class Display:
    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        self.console = _console(quiet, stderr)
        self.bar: Live | None = None
        self.closed = False  # whoever was reading has gone, as after `| head`
        self._last_line = time.monotonic()

    def say(self, text: str) -> None:
        while not self.console.quiet:
            with self._writing():
                return self.console.print(fitted(text, self.console.file))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Once standard output is closed, what is left to say goes to standard error."""
        try:
            yield
        except OSError:
            # Python would fail again, on leaving, to write what the stream still holds.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.console.file.fileno())
            self.closed, self.bar = True, None
            self.console = _console(quiet=self.console.stderr, stderr=True)

    def progress(self, share: float, steps: int, seconds: float, score: str, fresh: bool) -> None:
        """A `fresh` score earns a plain line even if one was printed a moment ago."""
        left = timedelta(seconds=round(seconds * max(1 - share, 0) / max(share, 1e-6)))
        text = f"{steps:,} steps, {steps / max(seconds, 1e-6):,.0f} steps/s, {left} left"
        lines = [text, score] if score else [text]
        if self.console.is_terminal:
            self.draw_bar(share, "\n".join(lines))
        elif fresh or time.monotonic() - self._last_line > LINE_EVERY:
            self._last_line = time.monotonic()
            self.say(f"{min(share, 1):4.0%}  {', '.join(lines)}")

    def draw_bar(self, share: float, text: str, transient: bool = False) -> None:
        """A `transient` bar is removed by `close`."""
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(1, share, BAR_WIDTH), f"{min(share, 1):4.0%}", Text(text))
        with self._writing():
            if not self.bar:
                self.bar = Live(console=self.console, auto_refresh=False, transient=transient)
                self.bar.start()
            self.bar.update(row, refresh=True)

    def close(self) -> None:
        if self.bar:
            with self._writing():
                self.bar.stop()
        self.bar = None


def _console(quiet: bool, stderr: bool) -> Console:
    return _Console(
        quiet=quiet, stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True
    )
