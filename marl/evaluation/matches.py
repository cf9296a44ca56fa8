"""Until the recorder has moved to `viewer.video.record`."""

from pathlib import Path

from marl.viewer.cast import Cast


class Match(Cast):
    def record(self, path: Path) -> int:
        from marl.viewer.video import record

        return record(self, path)
