"""Scans on the mock, checked against its ground truth."""

from dataclasses import replace

import numpy as np
import pytest
import zarr

from fpmscope import CancelToken, Plan, Rig, Scan, acquire, connect, open_capture, resume
from fpmscope.acquisition.scanner import FieldVisited
from fpmscope.data.events import NO_LISTENERS
from fpmscope.devices import grbl
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.open import open_stage
from fpmscope.errors import Cancelled, ErrorCode
from fpmscope.store.summary import summarise_path
from fpmscope.workflows.connect import reconnect_for_capture
from tests.devices.demo_adapters import STAGE_LIMITS
from tests.devices.fakes import expect_error
from tests.devices.grbl_emulator import GrblEmulator

# A small board keeps the mock's spectra small.
RIG = Rig(board={"rows": 5, "columns": 5}, stage={"timeout_s": 0.01, "speed_mm_per_s": 1000})


def create_plan(time_points=1, **scan):
    return Plan(window=3, roi="96x96", time_points=time_points, scan=Scan(**scan))


def record_defocus(mock, values_um):
    def append_defocus(event):
        values_um.append(mock.flaws.defocus_um["green"] + mock.locate_slide()[2])

    return NO_LISTENERS.add_listener(FieldVisited, append_defocus)


def create_cancel_hooks(frame_count):
    cancel, frames = CancelToken(), []

    def count_frame(frame):
        frames.append(frame)
        if len(frames) == frame_count:
            cancel.cancel()

    return {"cancel": cancel, "on_frame": count_frame}


@pytest.mark.parametrize("sample", ["tissue", "cells"])
def test_each_field_is_focused_at_each_time_point_despite_a_timeout(tmp_path, sample):
    mock, defocus_um = MockMicroscope(RIG, sample=sample, seed=1), []
    mock.focus_um, mock.stage.moves_to_stall = 90, 2
    plan = create_plan(2, positions=[(500, 0), (3000, -3000)])
    with connect(RIG, mock) as microscope:
        acquire(microscope, tmp_path / "s", plan, progress=record_defocus(mock, defocus_um))
        assert microscope.stage.get_position() == (0, 0, 0)
    assert len(defocus_um) == 4 and np.abs(defocus_um).max() < 10  # the depth of field is 53 µm
    capture = open_capture(tmp_path / "s", time=1, position=1)
    assert capture.complete and capture.stage_xy_um == (3000, -3000)
    height_um = mock.flaws.defocus_um["green"] + mock.focus_um  # the slide's warp adds 3 µm
    assert capture.focus_um == pytest.approx(-height_um, abs=10)


def test_a_wrong_focus_sign_is_undone_after_one_move(tmp_path):
    mock, defocus_um = MockMicroscope(RIG), []
    with connect(RIG.changed(stage={"focus_scale": -1}), mock) as microscope:
        capture = acquire(
            microscope, tmp_path / "s", create_plan(), progress=record_defocus(mock, defocus_um)
        )
    assert capture.focus_um is None and mock.stage.move_count == 5
    assert defocus_um == pytest.approx([mock.flaws.defocus_um["green"]], abs=1.5)


def test_only_fields_beside_the_section_are_skipped(tmp_path):
    plan = create_plan(positions=[(9000, 0), (6995, 0), (0, 9000)])  # the second has its edge
    with connect(RIG, True) as microscope:
        acquire(microscope, tmp_path / "s", plan)
        move_count = microscope.mock.stage.move_count
        resume(microscope, tmp_path / "s")
        assert microscope.mock.stage.move_count == move_count
    assert [open_capture(tmp_path / "s", position=n).skipped for n in range(3)] == [1, 0, 1]
    assert summarise_path(tmp_path / "s")["complete"]


def test_an_unreachable_scan_is_refused_before_anything_moves(tmp_path):
    with connect(RIG.changed(stage={"x_range_um": (-100, 100)}), True) as microscope:
        with expect_error(ErrorCode.STAGE_LIMIT, "x_range_um"):
            acquire(microscope, tmp_path / "s", create_plan(grid=(9, 1)))
        with expect_error(ErrorCode.LIMIT_EXCEEDED):
            acquire(microscope, tmp_path / "s", create_plan(size_mm=(100, 100)))
        with expect_error(ErrorCode.STAGE_REQUIRED):
            acquire(replace(microscope, stage=None), tmp_path / "s", create_plan())
        microscope.stage.settings = microscope.stage.settings.changed(axes=None)
        with expect_error(ErrorCode.STAGE_NOT_CALIBRATED):
            acquire(microscope, tmp_path / "s", create_plan())
        assert not microscope.mock.stage.move_count and not (tmp_path / "s").exists()


def test_an_interrupted_field_is_archived_and_retaken_whole(tmp_path):
    path, plan = tmp_path / "s", create_plan(grid=(2, 1)).changed(window=5)
    with connect(RIG, True) as microscope:
        with pytest.raises(Cancelled, match="1 of 2 fields"):
            acquire(microscope, path, plan, **create_cancel_hooks(27))
        microscope.mock.stage.moves_to_stall = 3
        finished, partial = (open_capture(path, position=n).stacks[0] for n in range(2))
        finished_frames, partial_frame = finished.frames[:], partial.frames[0]
        with expect_error(ErrorCode.STAGE_TIMEOUT, "Resume"):
            resume(microscope, path)
        assert not microscope.mock.stage.is_moving and not microscope.mock.board.lit
    with reconnect_for_capture(path) as microscope:
        resume(microscope, path)
    retaken = open_capture(path, position=1).stacks[0]
    assert retaken.stored.all() and retaken.timestamps.min() > np.nanmax(partial.timestamps)
    assert np.array_equal(open_capture(path).stacks[0].frames[:], finished_frames)
    assert np.array_equal(zarr.open_array(path / "1/interrupted/0/0")[0, 0, 0], partial_frame)


@pytest.mark.parametrize("displacement_um", [7, 207, 3000])
def test_a_restarted_controller_regains_its_origin_from_the_image(
    tmp_path, monkeypatch, displacement_um
):
    """The stage is left near the last field, near the next, or somewhere else."""
    monkeypatch.setattr(grbl.GrblStage, "poll_interval_s", 0)
    mock = MockMicroscope(RIG)
    controller = EmulatedBoard(firmware=GrblEmulator(mock.stage))
    settings = {
        "driver": "grbl",
        "port": controller.url,
        "axes": np.eye(2).tolist(),
        "settle_ms": 0,
    }
    rig = RIG.changed(stage=settings | STAGE_LIMITS)
    plan = create_plan(positions=[(500, 0), (700, 0)], autofocus=False).changed(window=5)
    with connect(RIG, mock) as microscope:
        with open_stage(rig) as stage, pytest.raises(Cancelled):
            acquire(
                replace(microscope, stage=stage), tmp_path / "s", plan, **create_cancel_hooks(3)
            )
        mock.stage.start_move({0: 500 + displacement_um})
        with open_stage(rig) as stage:
            if displacement_um == 3000:
                with expect_error(ErrorCode.STAGE_POSITION_LOST, "field 1"):
                    resume(replace(microscope, stage=stage), tmp_path / "s")
                return
            positions_um = []
            events = NO_LISTENERS.add_listener(
                FieldVisited, lambda event: positions_um.append(mock.stage.reported_um[0])
            )
            resume(replace(microscope, stage=stage), tmp_path / "s", progress=events)
    assert positions_um == pytest.approx([500, 700], abs=6)


def test_a_time_lapse_of_a_culture_follows_the_simulated_clock(tmp_path):
    plan = Plan(window=3, roi="32x32", time_points=3, interval_s=3600)
    mock = MockMicroscope(RIG, sample="culture")
    with connect(RIG, mock) as microscope, pytest.raises(Cancelled):
        acquire(microscope, tmp_path / "c", plan, **create_cancel_hooks(18))
    with reconnect_for_capture(tmp_path / "c") as microscope:
        resume(microscope, tmp_path / "c")
    times_s = [open_capture(tmp_path / "c", time).timestamp_s for time in range(3)]
    assert np.diff(times_s) == pytest.approx([3600, 3600], abs=2)
