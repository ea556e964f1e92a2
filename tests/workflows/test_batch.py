import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fpmscope import CancelToken, Capture, open_capture, open_result, reconstruct, reconstruct_many
from fpmscope.errors import Cancelled, ErrorCode, FpmError, StoreError
from fpmscope.store.capture_format import FieldVisit, StagePosition, read_capture_header
from fpmscope.store.capture_writer import CaptureWriter, create_capture
from fpmscope.store.result_format import list_finished_time_points

FAST_OPTIONS = {"method": "gs", "region": "32x32"}


def copy_time_point(source, writer, time, stop=None, position=0):
    stack = open_capture(source).stacks[0]
    for index, exposure in enumerate(stack.exposure[:stop]):
        if (0, index) not in writer.get_log(time, position).frames:
            frame = np.roll(stack.frames[index], (9 * time, 5 * position), (0, 1))
            writer.write(time, 0, index, frame, exposure, position=position)


def get_states(outcomes):
    return [outcome.state for outcome in outcomes]


def test_a_batch_continues_after_errors_and_skips_finished_captures(tmp_path, simulated_capture):
    paths = [tmp_path / day / "c.ome.zarr" for day in ("day1", "day2", "day3")]
    for path in paths:
        shutil.copytree(simulated_capture, path)
    corrupt_path = paths[1] / "0/c/0/0/3/0/0"
    corrupt_path.write_bytes(corrupt_path.read_bytes()[::-1])
    inputs = [tmp_path / "missing.ome.zarr", tmp_path / "day*" / "*.zarr"]
    first = reconstruct_many(inputs, tmp_path / "out", **FAST_OPTIONS)
    assert get_states(first) == ["error", "done", "error", "done"]
    assert (first[0].error.code, first[2].error.code) == (
        ErrorCode.FILE_NOT_FOUND,
        ErrorCode.FILE_DAMAGED,
    )
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "day1-c.ome.zarr",
        "day3-c.ome.zarr",
    }

    (first[3].result / "0/c/0/0/0/0/0").unlink()
    second = reconstruct_many(inputs, tmp_path / "out", **FAST_OPTIONS)
    assert get_states(second) == ["error", "skipped", "error", "done"]


def test_other_settings_are_not_finished_and_another_captures_result_is_kept(
    tmp_path, simulated_capture
):
    result = tmp_path / "r.ome.zarr"
    reconstruct_many([simulated_capture], result, **FAST_OPTIONS)
    moved = reconstruct_many([simulated_capture], result, "gs", region="32x40+0+8")
    assert moved[0].report.region_px == (8, 0, 40, 32)

    other = read_capture_header(simulated_capture).model_copy(update={"id": "another"})
    with create_capture(tmp_path / "other", other, durable=False) as writer:
        copy_time_point(simulated_capture, writer, 0)
    (refused,) = reconstruct_many([writer.path], result, **FAST_OPTIONS)
    assert refused.error.code == ErrorCode.OUTPUT_EXISTS
    assert open_result(result).report.region_px == (8, 0, 40, 32)
    assert get_states(reconstruct_many([writer.path], result, overwrite=True, **FAST_OPTIONS)) == [
        "done"
    ]


def test_a_growing_time_lapse_is_followed_and_a_cancel_keeps_what_is_done(
    tmp_path, simulated_capture
):
    header = read_capture_header(simulated_capture).model_copy(update={"time_points": 3})
    with create_capture(tmp_path / "lapse", header, durable=False) as writer:
        copy_time_point(simulated_capture, writer, 0)
        copy_time_point(simulated_capture, writer, 1, stop=50)
    cancel, result = CancelToken(), tmp_path / "r.ome.zarr"
    with pytest.raises(Cancelled):
        reconstruct_many(
            [writer.path],
            result,
            cancel=cancel,
            on_outcome=lambda _: cancel.cancel(),
            **FAST_OPTIONS,
        )
    outcomes = reconstruct_many([writer.path], result, **FAST_OPTIONS)
    assert get_states(outcomes) == ["skipped", "done"]
    assert "50 of 81" in outcomes[1].message

    with CaptureWriter(writer.path, durable=False) as writer:
        for time in (1, 2):
            copy_time_point(simulated_capture, writer, time)
    assert get_states(reconstruct_many([writer.path], result, **FAST_OPTIONS)) == [
        "skipped",
        "done",
        "done",
    ]
    assert not np.allclose(open_result(result, 0).amplitude, open_result(result, 2).amplitude)

    assert set(get_states(reconstruct_many([writer.path], result, "gs", region="32x40"))) == {
        "error"
    }
    assert open_result(result, 2).report.region_px[2] == 32
    reconstruct_many([simulated_capture], result, "gs", region="32x40", overwrite=True)
    assert list_finished_time_points(result) == [0]
    assert open_result(result).report.region_px[2] == 40
    assert {*tmp_path.iterdir()} == {writer.path, result}


def test_results_can_be_written_to_the_capture_directory(tmp_path, simulated_capture):
    shutil.copytree(simulated_capture, tmp_path / "a.ome.zarr")
    (outcome,) = reconstruct_many([tmp_path], tmp_path, **FAST_OPTIONS)
    assert outcome.result.name == "a-result.ome.zarr"
    assert get_states(reconstruct_many([tmp_path / "*.zarr"], tmp_path, **FAST_OPTIONS)) == [
        "skipped"
    ]


def test_an_unknown_method_stops_the_batch_before_it_starts(tmp_path, simulated_capture):
    with pytest.raises(FpmError, match="magic"):
        reconstruct_many([simulated_capture], tmp_path / "r", "magic")


def write_time_lapse(source, path, capture_id, time_count=2):
    fields = {"id": capture_id, "time_points": time_count}
    header = read_capture_header(source).model_copy(update=fields)
    with create_capture(path, header, durable=False) as writer:
        for time in range(time_count):
            copy_time_point(source, writer, time)
    return path


def test_reused_capture_name_is_refused_and_a_moved_capture_is_recognised(
    tmp_path, simulated_capture
):
    path, result = write_time_lapse(simulated_capture, tmp_path / "c", "old", 1), tmp_path / "r"
    reconstruct_many([path], result, **FAST_OPTIONS)
    moved = path.rename(tmp_path / "moved")
    write_time_lapse(simulated_capture, path, "new", 1)
    assert reconstruct_many([path], result, **FAST_OPTIONS)[0].error.code == ErrorCode.OUTPUT_EXISTS
    with pytest.raises(StoreError, match="another capture"):
        reconstruct(open_capture(path), "gs", output=result)
    assert get_states(reconstruct_many([moved], result, **FAST_OPTIONS)) == ["skipped"]


def test_captures_from_arrays_are_identified_by_their_frames(tmp_path, simulated_capture):
    stack = open_capture(simulated_capture).stacks[0]

    def reconstruct_crop(left, **options):
        optics = {"wavelength_um": 0.532, "pixel_um": 0.8625, "na": 0.1}
        frames = stack.frames[:, :32, left : left + 32]
        capture = Capture.from_arrays(frames, led_xyz_mm=stack.led_xyz_mm, **optics)
        return reconstruct(capture, "gs", output=tmp_path / "r", **options).amplitude

    reconstruct_crop(0)
    first = reconstruct_crop(0)
    with pytest.raises(StoreError, match="overwrite=True"):
        reconstruct_crop(32)
    assert not np.allclose(reconstruct_crop(32, overwrite=True), first)


def test_time_lapse_is_overwritten_only_when_all_time_points_are_finished(
    tmp_path, simulated_capture
):
    old, new = (write_time_lapse(simulated_capture, tmp_path / name, name) for name in "ab")
    result, cancel = tmp_path / "r", CancelToken()
    reconstruct_many([old], result, **FAST_OPTIONS)

    def get_sources():
        return [open_result(result, time).report.capture for time in (0, 1)]

    def cancel_second(stage, fraction):
        if stage.startswith("2 of 2"):
            cancel.cancel()

    overwrite = partial(reconstruct_many, [new], result, overwrite=True, **FAST_OPTIONS)
    with pytest.raises(Cancelled):
        overwrite(progress=cancel_second, cancel=cancel)
    assert get_sources() == [str(old)] * 2

    frame_path = new / "0/c/1/0/3/0/0"
    frame_path.write_bytes(frame_path.read_bytes()[::-1])
    (outcome,) = overwrite()
    assert (outcome.state, outcome.time) == ("error", 1)
    assert get_sources() == [str(old)] * 2

    frame_path.write_bytes(frame_path.read_bytes()[::-1])
    assert get_states(overwrite()) == ["done", "done"]
    assert get_sources() == [str(new)] * 2
    assert {*tmp_path.iterdir()} == {old, new, result}


def test_every_stage_position_is_reconstructed_except_empty_fields(tmp_path, simulated_capture):
    positions = [StagePosition(x_um=15.0 * index, y_um=0) for index in range(3)]
    header = read_capture_header(simulated_capture).model_copy(update={"positions": positions})
    with create_capture(tmp_path / "scan", header, durable=False) as writer:
        writer.write_visit(0, 0, FieldVisit(skipped=True))
        for position in (1, 2):
            copy_time_point(simulated_capture, writer, 0, position=position)
    run_batch = partial(reconstruct_many, [writer.path], tmp_path / "r", **FAST_OPTIONS)
    assert [(o.state, o.time, o.position, o.result.name) for o in run_batch()] == [
        ("done", None, 1, "r"),
        ("done", None, 2, "r"),
        ("done", None, None, "r-mosaic.ome.zarr"),
    ]
    first, second = (open_result(tmp_path / "r", 0, position) for position in (1, 2))
    assert not np.allclose(first.amplitude, second.amplitude)
    assert get_states(run_batch()) == ["skipped"] * 3
    assert get_states(run_batch(overwrite=True)) == ["done"] * 3


def test_changed_parameters_replace_all_time_points_or_none(tmp_path, simulated_capture):
    capture, result = write_time_lapse(simulated_capture, tmp_path / "c", "id"), tmp_path / "r"
    run_batch, cancel = partial(reconstruct_many, [capture], result, **FAST_OPTIONS), CancelToken()
    run_batch()

    def cancel_second(stage, fraction):
        if fraction > 0.5:
            cancel.cancel()

    def get_unwrap_settings():
        return [open_result(result, time).report.settings["unwrap"] for time in (0, 1)]

    with pytest.raises(Cancelled):
        run_batch(unwrap=True, progress=cancel_second, cancel=cancel)
    assert get_unwrap_settings() == [False, False]
    assert get_states(run_batch(unwrap=True)) == ["done", "done"]
    assert get_unwrap_settings() == [True, True]


@pytest.mark.parametrize(
    ("exception", "expected_code"),
    [(MemoryError, ErrorCode.OUT_OF_MEMORY), (KeyError, ErrorCode.UNEXPECTED)],
)
def test_any_exception_becomes_a_typed_error(tmp_path, simulated_capture, exception, expected_code):
    def raise_exception(stage, fraction):
        raise exception

    (outcome,) = reconstruct_many(
        [simulated_capture], tmp_path / "r", progress=raise_exception, **FAST_OPTIONS
    )
    assert (outcome.state, outcome.error.code) == ("error", expected_code)
    assert outcome.error.__traceback__ is None


@pytest.mark.parametrize("is_rerun", [False, True])
def test_a_result_that_another_run_wrote_meanwhile_is_kept(tmp_path, simulated_capture, is_rerun):
    output = tmp_path / "out" / "second.ome.zarr"
    paths = [tmp_path / f"{name}.ome.zarr" for name in ("first", "second")]
    for path in paths:
        shutil.copytree(simulated_capture, path)
    if is_rerun:  # the batch then writes a draft, and the other run comes before it is swapped in
        reconstruct_many(paths[1:], output, "as", region="32x32")
    other, written = replace(open_capture(simulated_capture), id="other"), []

    def write_other_result(stage, fraction):
        if fraction > 0.5 * is_rerun and not written:
            region = other.resolve_region("32x32")
            written.append(reconstruct(other, "gs", output=output, region=region, overwrite=True))

    outcomes = reconstruct_many(paths, output.parent, progress=write_other_result, **FAST_OPTIONS)
    assert outcomes[-1].error.code == ErrorCode.OUTPUT_EXISTS
    assert open_result(output).capture_id == "other"
