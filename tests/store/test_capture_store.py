import json
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr

from fpmscope import open_capture
from fpmscope.errors import StoreError
from fpmscope.rig import Rig
from fpmscope.store.capture_writer import CaptureWriter, create_capture
from tests.samples import SHAPE, make_frame, make_header, write_capture

ROOT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Färbung [1] 100%.ome.zarr"


def edit_json(file, change):
    content = json.loads(file.read_text(encoding="utf-8"))
    change(content)
    file.write_text(json.dumps(content), encoding="utf-8")


def test_a_time_lapse_in_two_colours_round_trips(path):
    write_capture(
        path,
        colours=("red", "blue"),
        time_points=2,
        rig=Rig(),
        name="Smear <1>",
        notes="µ\nm",
        simulated=True,
        corner_px=(8, 16),
    )
    capture = open_capture(path, time=1)
    assert (capture.name, capture.notes, capture.corner_px) == ("Smear <1>", "µ\nm", (8, 16))
    assert capture.simulated
    assert capture.complete
    assert capture.rig == Rig()
    assert capture.rig.board.origin == (9, 9)
    blue = capture.stacks[1]
    assert (blue.colour, blue.wavelength_um) == ("blue", 0.47)
    np.testing.assert_array_equal(blue.frames[:], [make_frame(1, 1, index) for index in range(9)])
    np.testing.assert_array_equal(blue.exposure, np.arange(1, 10))
    assert blue.dark_exposure == (1.0,)
    assert (blue.darks[0] == 8).all()
    with pytest.raises(StoreError, match="0 to 1"):
        open_capture(path, time=2)


def test_zarr_python_reads_the_same_pixels(path):
    write_capture(path, shape=(300, 530))
    np.testing.assert_array_equal(
        zarr.open_array(path / "0")[0, 0, 4], make_frame(0, 0, 4, (300, 530))
    )


@pytest.mark.parametrize(
    "key",
    [
        np.s_[-1],
        np.s_[2, 5:900],
        np.s_[:, -7:, 3:9],
        np.s_[..., 4],
        np.s_[::-2, ::3, ::5],
        np.s_[[4, 0], 2:6],
        np.s_[np.arange(9) > 6],
        np.s_[np.int64(3), 9:2],
    ],
)
def test_frames_index_as_numpy_does_also_after_pickling(path, key):
    frames = open_capture(write_capture(path)).stacks[0].frames
    expected = np.array([make_frame(0, 0, index) for index in range(9)])[key]
    np.testing.assert_array_equal(frames[key], expected, strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(frames))[key], expected)


def test_float_frames_keep_their_fractions_and_are_never_rounded_into_counts(tmp_path):
    merged = make_frame(0, 0, 0) / np.float32(3)
    with create_capture(tmp_path / "float", make_header(dtype="float32")) as writer:
        writer.write(0, 0, 0, merged, 1.0)
    np.testing.assert_array_equal(open_capture(tmp_path / "float").stacks[0].frames[0], merged)
    with create_capture(tmp_path / "counts", make_header()) as writer, pytest.raises(StoreError):
        writer.write(0, 0, 0, merged, 1.0)


def test_it_opens_while_threads_write_and_a_black_frame_counts_as_stored(path):
    with create_capture(path, make_header()) as writer, ThreadPoolExecutor(3) as pool:
        assert not open_capture(path).stacks[0].stored.any()
        black = np.zeros(SHAPE, np.uint16)
        list(pool.map(lambda index: writer.write(0, 0, index, black, 2.0), range(0, 9, 2)))
        assert open_capture(path).stacks[0].stored.tolist() == [True, False] * 4 + [True]


def test_nothing_is_overwritten_and_the_writer_is_exclusive(path):
    with create_capture(path, make_header()) as writer:
        writer.write(0, 0, 0, make_frame(0, 0, 0), 1.0)
        with pytest.raises(StoreError, match="another job"):
            CaptureWriter(path)
    with pytest.raises(StoreError, match="closed"):
        writer.write(0, 0, 1, make_frame(0, 0, 1), 1.0)
    with pytest.raises(StoreError, match="already exists"):
        create_capture(path, make_header())
    with CaptureWriter(path) as writer, pytest.raises(StoreError, match="never overwritten"):
        writer.write(0, 0, 0, make_frame(0, 0, 5), 1.0)
    np.testing.assert_array_equal(open_capture(path).stacks[0].frames[0], make_frame(0, 0, 0))


def test_a_truncated_log_line_is_ignored_and_then_replaced(path):
    log = write_capture(path) / "log" / "0.jsonl"
    log.write_bytes(log.read_bytes()[:-9])
    assert open_capture(path).stacks[0].stored.sum() == 8
    with CaptureWriter(path) as writer:
        writer.write(0, 0, 8, make_frame(0, 0, 8), 3.0)
    assert open_capture(path).stacks[0].exposure[8] == 3.0


def spawn_writer(code, path):
    preamble = "import sys; from tests.samples import *; path = sys.argv[1]\n"
    command = [sys.executable, "-c", preamble + code, path]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def resume_and_verify_capture(path, shape):
    with CaptureWriter(path) as writer:
        count = writer.header.frames_planned
        missing = [index for index in range(count) if (0, index) not in writer.get_log().frames]
        assert 0 < len(missing) < count
        for index in missing:
            writer.write(0, 0, index, make_frame(0, 0, index, shape), 1.0)
    expected = [make_frame(0, 0, index, shape) for index in range(count)]
    np.testing.assert_array_equal(open_capture(path).stacks[0].frames[:], expected)


def test_a_killed_writer_loses_no_logged_frame_and_frees_the_lock(path):
    code = """
writer = create_capture(path, make_header(side=15, shape=(128, 128)))
for index in range(224):
    writer.write(0, 0, index, make_frame(0, 0, index, (128, 128)), 1.0)
    print(index, flush=True)
import time; time.sleep(60)
"""
    with spawn_writer(code, path) as process:
        process.stdout.readline()
        time.sleep(0.01)
        process.kill()
    resume_and_verify_capture(path, (128, 128))


@pytest.mark.skipif(sys.platform == "win32", reason="the file size limit stands in for a full disk")
@pytest.mark.parametrize("target", ["frame", "log"])
def test_a_failed_write_corrupts_no_stored_frame(path, target):
    code = f"""
import resource
from fpmscope.errors import StoreError
writer = create_capture(path, make_header(side=15))
for index in range(100):
    writer.write(0, 0, index, make_frame(0, 0, index), 1.0)
room = 50 if {target!r} == "frame" else writer.get_log().size_bytes + 20
resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
try:
    writer.write(0, 0, 100, make_frame(0, 0, 100), 1.0)
except StoreError as error:
    print(ascii(error))
"""
    with spawn_writer(code, path) as process:
        message = process.stdout.read()
    assert "File too large" in message
    assert "free disk space" in message
    assert open_capture(path).stacks[0].stored.sum() == 100
    resume_and_verify_capture(path, SHAPE)


def get_header(content):
    return content["attributes"]["fpmscope"]


def set_oversized_shards(content):
    content["chunk_grid"]["configuration"]["chunk_shape"][-1] = 48 * 10**9


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda p: edit_json(p / "zarr.json", lambda c: get_header(c).update(version=3)),
            "Update fpmscope",
        ),
        (
            lambda p: edit_json(p / "zarr.json", lambda c: get_header(c).update(shape=[10**6] * 2)),
            "limit",
        ),
        (
            lambda p: edit_json(
                p / "zarr.json", lambda c: get_header(c).update(time_points=10**12)
            ),
            "time_p",
        ),
        (lambda p: edit_json(p / "zarr.json", lambda c: get_header(c).pop("rig")), "damaged"),
        (
            lambda p: edit_json(p / "zarr.json", lambda c: c.update(attributes={})),
            "not an fpmscope",
        ),
        (lambda p: edit_json(p / "0/zarr.json", lambda c: c.update(shape=[10**9] * 5)), "claims"),
        (lambda p: edit_json(p / "0/zarr.json", set_oversized_shards), "claims"),
        (lambda p: (p / "zarr.json").write_text('{"zarr_for'), "damaged"),
        (lambda p: (p / "0/c/0/0/3/0/0").unlink(), "0/c/0/0/3/0/0 is missing"),
        (lambda p: (p / "0/c/0/0/3/0/0").write_bytes(b"half"), "truncated"),
        (lambda p: (p / "log/0.jsonl").unlink(), "missing"),
        (lambda p: (p / "log/0.jsonl").write_text("nonsense\n"), "damaged"),
    ],
)
def test_a_corrupt_store_is_rejected(path, corrupt, message):
    corrupt(write_capture(path))
    with pytest.raises(StoreError, match=message):
        open_capture(path)


def test_corrupt_pixels_raise_an_error(path):
    file = write_capture(path) / "0/c/0/0/3/0/0"
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(StoreError, match="damaged"):
        open_capture(path).stacks[0].frames[3]
