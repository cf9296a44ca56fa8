"""What a study shows while it trains: one bar for all of its runs, and a line as each ends."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from marl._utils.errors import MarlError
from marl.storage.folder import Folder
from marl.studies.job import Job
from marl.studies.report.words import number
from marl.studies.study import Entry, cause
from marl.training.display import Display

LOOK_EVERY, LINE_EVERY = 1.0, 30.0  # seconds


class Progress:
    def __init__(self, jobs: Mapping[Path, Job], display: Display) -> None:
        self.waiting, self.total, self.display = dict(jobs), len(jobs), display
        self.began = self.looked = self.said = time.monotonic()
        self.first_share = self._share() if jobs else 1.0

    def ended(self, path: Path, run: Entry) -> None:
        del self.waiting[path]
        score = number((run.scores or {}).get("score"))
        news = f"failed: {cause(run.error)}" if run.error else f"score {score}"
        self._say(f"[{self.total - len(self.waiting)}/{self.total}] {run.title}: {news}")

    def show(self) -> None:
        if (now := time.monotonic()) - self.looked < LOOK_EVERY:
            return
        self.looked, share = now, self._share()
        text = f"{self.total - len(self.waiting)} of {self.total} runs ended"
        if (gained := share - self.first_share) > 0:
            text += f", {timedelta(seconds=round((now - self.began) * (1 - share) / gained))} left"
        if self.display.console.is_terminal:
            self.display.draw_bar(share, text, transient=True)
        elif now - self.said > LINE_EVERY:
            self._say(f"{share:4.0%}  {text}")

    def close(self) -> None:
        self.display.close()

    def _say(self, text: str) -> None:
        self.said = time.monotonic()
        self.display.say(text)

    def _share(self) -> float:
        """A run under way counts as far as its latest evaluation."""
        done = float(self.total - len(self.waiting))
        for path, job in self.waiting.items():
            with suppress(MarlError, OSError):
                for row in Folder(path).read_metrics()[-1:]:
                    done += min(job.config.share(int(row["steps"]), row["seconds"]), 1)
        return done / self.total
