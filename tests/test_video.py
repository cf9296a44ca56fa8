"""Videos of built-in games and of a stand-in for a user's environment."""

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from marl._utils.errors import MarlError, RunError
from marl.policies.factory import PlayerFactory
from marl.viewer import video
from marl.viewer.match import Cast
from marl.viewer.video import record
from marl_envs import make_batch
from matches import Counter, Ones, cast


def film(batch, path, **options):
    return record(cast(batch, Ones(batch)), path, **options)


def frames_in(path):
    reader = imageio_ffmpeg.read_frames(f"file:{path.absolute()}")
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


def test_a_default_video_holds_whole_episodes(tmp_path):
    batch = Counter(length=30)
    count = film(batch, tmp_path / "match.mp4", seed=7)
    frames = frames_in(tmp_path / "match.mp4")
    assert len(frames) == count == 3 * (30 + 7)
    assert batch.now.done[0] and set(batch.seeds) == {7}
    assert np.abs(frames[0][5, 400] - np.array([200, 40, 0])).max() < 12
    assert np.abs(frames[0][-34:].astype(int) - frames[30][-34:]).max() > 100  # the scores moved
    assert [path.name for path in tmp_path.iterdir()] == ["match.mp4"]


@pytest.fixture
def unencoded(monkeypatch):
    """Skips ffmpeg, for tests of what is filmed."""

    def count(pictures, size, rate, path, options):
        return sum(1 for _ in pictures)

    monkeypatch.setattr("marl.viewer.video.encode", count)


@pytest.mark.parametrize(
    ("length", "turn_based", "whole"),
    [
        (1, False, True),
        (494, False, True),
        (1500, False, True),
        (6000, True, True),
        (10**9, False, False),
    ],
)
def test_matches_of_any_length_take_50_to_500_frames(
    tmp_path, unencoded, length, turn_based, whole
):
    batch = Counter(length, turn_based=turn_based)
    assert 50 <= film(batch, tmp_path / "match.mp4") <= 500
    assert (batch.drawn[-1] == length) == whole
    assert whole or batch.drawn[-2:] == [498, 499]  # too long to squeeze, so at its own speed


def test_a_long_game_of_slow_turns_is_sped_up_to_fit(tmp_path, unencoded):
    batch = Counter(400, turn_based=True)
    batch.fps = 3
    assert 400 <= film(batch, tmp_path / "match.mp4") <= 500
    assert batch.drawn[-1] == 400


def test_a_built_in_game_is_filmed_as_it_was_rehearsed(tmp_path, unencoded):
    game, moves = make_batch("marl/crypto-v0", max_cycles=60), []
    players = Cast(PlayerFactory(game), "random", "A test")
    act = players.act
    players.act = lambda step: moves.append(str(chosen := act(step))) or chosen
    assert record(players, tmp_path / "match.gif") == 64
    assert moves[:60] == moves[60:] and len(set(moves)) > 20


def test_a_small_video_suits_a_page(tmp_path):
    film(Counter(), tmp_path / "clip.mp4", frames=3, small=True)
    assert frames_in(tmp_path / "clip.mp4")[0].shape[1] == 420


def test_a_gif_of_a_smooth_scene_moves_between_steps(tmp_path):
    game = make_batch("marl/spread-v0")
    assert film(game, tmp_path / "match.gif", frames=9) == 9
    assert game.clock[0] == 2
    with Image.open(tmp_path / "match.gif") as gif:
        assert gif.n_frames == 9
        gif.seek(7)
        before = np.array(gif.convert("RGB"))
        gif.seek(8)
        assert before.std() > 10 and (np.array(gif.convert("RGB")) != before).any()


@pytest.mark.parametrize("name", ["a b.mp4", "-i.mp4", "pipe:1.MP4", "%03d%.gif", "10%d: x/é.gif"])
def test_odd_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = (tmp_path / name).relative_to(tmp_path)
    path.parent.mkdir(exist_ok=True)
    assert film(Counter(), path, frames=3) == len(frames_in(path)) == 3


@pytest.mark.parametrize(
    ("name", "frames", "message"),
    [
        ("match.avi", None, "must end in .mp4 or .gif"),
        ("folder.mp4", None, "cannot write.*directory"),
        ("long" * 100 + ".gif", None, "cannot write.*too long"),
        ("match.mp4", 0, "frames=0"),
        ("match.gif", 100_001, "100,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_videos_are_refused_before_any_work(tmp_path, name, frames, message):
    (tmp_path / "folder.mp4").mkdir()
    batch = Counter()
    with pytest.raises((MarlError, RunError), match=message):
        film(batch, tmp_path / name, frames=frames)
    assert not batch.seeds and len(list(tmp_path.iterdir())) == 1


def test_a_failure_leaves_the_old_video_alone(tmp_path, monkeypatch):
    path = tmp_path / "match.mp4"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError):
        record(cast(Counter(), lambda step: 1 / 0), path, frames=5)
    monkeypatch.setattr(video, "MP4", "-c:v missing -f mp4")
    with pytest.raises(RunError, match="cannot write"):
        film(Counter(), path, frames=50)
    monkeypatch.setattr(video, "MP4", "-vf select=0 -f mp4")  # takes every frame, and keeps none
    with pytest.raises(RunError, match="ffmpeg failed"):
        film(Counter(), path, frames=2)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
