import os
import signal
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["SDL_AUDIODRIVER"] = "dummy"
_config_home = TemporaryDirectory()  # for trusted runs and saved games
os.environ["XDG_CONFIG_HOME"] = _config_home.name
# Under nohup or in a background job these are ignored, and the tests of stopping need them.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def no_curves(monkeypatch, request):
    if "curves" not in request.node.name:  # drawing takes longer than a tiny run does
        monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_: None)


@pytest.fixture
def uncompared_workers(monkeypatch):
    """Comparing a worker with this process starts one more, and has tests of its own."""
    monkeypatch.setattr("marl.adapters.behaviour.worker_problem", lambda *_: None)
