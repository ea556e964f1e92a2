"""The window's reconstruction job, which runs the batch's loop."""

from types import SimpleNamespace

import pytest

from fpmscope import CancelToken, FpmError
from fpmscope.data.events import NO_LISTENERS
from fpmscope.region import Region
from fpmscope.store.capture_format import read_capture_header
from fpmscope.store.capture_writer import create_capture
from fpmscope.store.result_format import list_finished_time_points
from fpmscope.viewmodels.jobs import ReconstructionRequest, run_reconstruction
from tests.workflows.test_batch import copy_time_point


def run_job(capture, output):
    tiles = []
    context = SimpleNamespace(progress=NO_LISTENERS, cancel=CancelToken(), send_item=tiles.append)
    run_reconstruction(context, ReconstructionRequest(capture, "gs", Region(0, 8, 32, 32)), output)
    return tiles


@pytest.mark.parametrize(("last_frame_count", "expected_times"), [(50, [0, 1]), (1, [0])])
def test_an_interrupted_time_lapse_is_solved_as_far_as_its_frames_allow(
    tmp_path, simulated_capture, last_frame_count, expected_times
):
    header = read_capture_header(simulated_capture).model_copy(update={"time_points": 3})
    with create_capture(tmp_path / "c", header, durable=False) as writer:
        copy_time_point(simulated_capture, writer, 0)
        copy_time_point(simulated_capture, writer, 1, stop=last_frame_count)
    tiles = run_job(writer.path, tmp_path / "r")
    assert list_finished_time_points(tmp_path / "r") == expected_times
    assert [tile.time for tile in tiles] == [0, *expected_times]  # the first is the preview
    assert {tile.region for tile in tiles} == {(0, 8, 32, 32)}


def test_an_error_in_a_complete_time_point_fails_the_job(tmp_path, simulated_capture):
    header = read_capture_header(simulated_capture).model_copy(update={"time_points": 2})
    with create_capture(tmp_path / "c", header, durable=False) as writer:
        for time in (0, 1):
            copy_time_point(simulated_capture, writer, time)
    frame_path = writer.path / "0/c/1/0/3/0/0"
    frame_path.write_bytes(frame_path.read_bytes()[::-1])
    with pytest.raises(FpmError, match="damaged"):
        run_job(writer.path, tmp_path / "r")
    assert list_finished_time_points(tmp_path / "r") == [0]
