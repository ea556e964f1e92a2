"""Open a stored capture, complete or not."""

from pathlib import Path

import numpy as np

from fpmscope.data.capture import Capture, Frames, Stack
from fpmscope.rig.validation import validate_arguments
from fpmscope.store import capture_format as layout
from fpmscope.store.arrays import StoredPlanes


@validate_arguments
def open_capture(path: str | Path, time: int = 0, position: int = 0) -> Capture:
    """The frames stored so far at one time point and position. They are read when indexed."""
    header = layout.read_capture_header(Path(path))
    log = layout.read_log(Path(path), header, time, position)
    store = Path(path).resolve()
    directory = header.get_directory(store, position)
    if position and log.size_bytes:
        layout.check_arrays(directory, header)

    def open_planes(array: str, channel: int, count: int, label: str) -> Frames:
        shape, dtype = (count, *header.shape), np.dtype(header.get_array_specs()[array][1])
        if position and not log.size_bytes:  # its arrays may not exist yet
            return np.broadcast_to(np.zeros((), dtype), shape)
        index, label = (time, channel, slice(0, count)), f"{label} frame {{}} at time index {time}"
        return StoredPlanes(directory / array, index, shape, dtype, label)

    darks = open_planes(layout.DARKS_ARRAY, 0, len(log.darks), "dark") if log.darks else None
    stacks = []
    for channel, planned in enumerate(header.stacks):
        entries = [log.frames.get((channel, index)) for index in range(planned.frame_count)]
        timestamps = np.array([entry.unix_time_s if entry else np.nan for entry in entries])
        stack = Stack(
            colour=planned.colour,
            wavelength_um=header.rig.board.wavelength_um[planned.colour],
            frames=open_planes(layout.FRAMES_ARRAY, channel, len(entries), planned.colour),
            led_xyz_mm=np.array(planned.led_xyz_mm),
            patterns=planned.build_patterns(),
            exposure=np.array([entry.exposure_ms if entry else 1.0 for entry in entries]),
            stored=np.array([entry is not None for entry in entries]),
            leds=None if planned.leds is None else np.array(planned.leds, np.int64),
            darks=darks,
            dark_exposure=tuple(entry.exposure_ms for entry in log.darks),
            timestamps=None if "imported" in header.source else timestamps,  # not acquisition times
        )
        stacks.append(stack)
    return Capture(
        header.rig,
        tuple(stacks),
        path=store,
        time=time,
        position=position,
        position_count=header.position_count,
        stage_xy_um=log.visit.stage_xy_um or header.get_stage_xy_um(position),
        focus_um=log.visit.focus_um,
        skipped=log.visit.skipped,
        **header.model_dump(
            include={"corner_px", "simulated", "time_points", "name", "notes", "id"}
        ),
    )
