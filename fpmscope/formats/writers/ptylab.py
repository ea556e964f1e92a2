"""A capture as PtyLab's HDF5, one file for each colour."""

import io
from pathlib import Path

import h5py
import numpy as np

from fpmscope.data.capture import Capture, Stack
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.writers.job import ExportJob


def write_files(job: ExportJob) -> None:
    capture = job.open_capture()
    stacks = [stack for stack in capture.stacks if job.colour in (None, stack.colour)]
    for stack in stacks:
        if not stack.stored.any():
            raise job.make_incomplete_error(f"has no {stack.colour} frames yet at this time point")
        if len(stack.patterns.led_indices) > len(stack.patterns):
            message = f"{job.source} has several LEDs per frame, and PtyLab only one. Use .ome.tif."
            raise DataError(message, ErrorCode.INVALID_OUTPUT_PATH, path=job.output)
    paths = [job.output.with_stem(f"{job.output.stem}-{stack.colour}") for stack in stacks]
    drafts = job.create_drafts(*(paths if len(stacks) > 1 else [job.output]))
    for path, stack in zip(drafts, stacks, strict=True):
        _write_stack(job, path, capture, stack)


def _write_stack(job: ExportJob, path: Path, capture: Capture, stack: Stack) -> None:
    """PtyLab has no black levels, exposures or LED weights, so the frames are normalised."""
    top, left, height, width = region = capture.resolve_region(job.region)
    stored = np.flatnonzero(stack.stored)
    doses = stack.exposure * stack.patterns.weights
    gains = (doses[stored].min() / doses).astype(np.float32)

    # PtyLab's LEDs lie in one plane, relative to the centre of its frames.
    centre_px = np.array([left + width / 2, top + height / 2]) - np.array(capture.shape[::-1]) / 2
    leds_mm = stack.led_xyz_mm[stack.patterns.led_indices[stored]]
    leds_mm = leds_mm - [*centre_px * capture.pixel_um / 1e3, 0]
    height_mm = np.median(leds_mm[:, 2])

    # The HDF5 library crashes after a failed write, as on a full disk. So it writes only the
    # metadata, to memory, and the frames are streamed to the offset that it allocates.
    metadata = io.BytesIO()
    with h5py.File(metadata, "w") as file:
        file["encoder"] = leds_mm[:, 1::-1] * height_mm / leds_mm[:, 2:] / 1e3
        file["zled"] = height_mm / 1e3
        file["wavelength"] = stack.wavelength_um / 1e6
        file["dxd"] = capture.rig.camera.pixel_um / 1e6
        file["magnification"] = capture.rig.objective.magnification
        file["NA"] = capture.na
        file.attrs["simulated"] = capture.simulated
        shape = (len(stored), height, width)
        frames = file.create_dataset("ptychogram", shape, np.float32, fill_time="never")
        frames[0, 0, 0] = 0  # allocates the contiguous dataset, after everything else
        offset = frames.id.get_offset()

    with path.open("wb") as output:
        output.write(metadata.getbuffer())
        output.seek(offset)
        intensity = np.empty((height, width), np.float32)
        dark_index, dark = -1, np.full((1, 1), capture.rig.camera.black_level or 0, np.float32)
        for output_index, index in enumerate(stored.tolist()):
            job.report_progress(output_index / len(stored))
            if stack.darks is not None:
                differences = np.array(stack.dark_exposure) - float(stack.exposure[index])
                nearest = int(np.abs(differences).argmin())
                if nearest != dark_index:
                    dark_index, dark = nearest, stack.darks[nearest, region.rows, region.columns]
            np.subtract(stack.frames[index, region.rows, region.columns], dark, out=intensity)
            intensity *= gains[index]
            output.write(np.fmax(intensity, 0, out=intensity).data)  # PtyLab takes the root
