"""Shows a match in a window, or records it. It is handed whoever plays."""

from marl.viewer.video import record
from marl.viewer.window import show

__all__ = ["record", "show"]
