"""Converts stored captures and results to display images and summaries."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.capture import Capture, Stack
from fpmscope.data.report import Layer
from fpmscope.files import replace_file_atomically, translate_write_errors
from fpmscope.optics.geometry import compute_sines
from fpmscope.region import Region
from fpmscope.rendering import images
from fpmscope.rig import Led
from fpmscope.store.metadata import detect_store_kind
from fpmscope.viewmodels.display_image import DisplayImage

SIMULATED_NOTE = "Simulated data."


class ImageKind(StrEnum):
    COLOUR = "Colour"
    AMPLITUDE = "Amplitude"
    PHASE = "Phase"
    DEPTH = "Depth"
    TRUST = "Trust"
    SPECTRUM = "Spectrum"
    PUPIL = "Pupil"

    @property
    def layer(self) -> Layer | None:
        """The stored layer that it shows; None if it is computed."""
        if self in (ImageKind.COLOUR, ImageKind.AMPLITUDE):
            return "amplitude"
        return self.lower() if self in (ImageKind.PHASE, ImageKind.DEPTH) else None


def find_enclosing_store(path: Path) -> Path | None:
    """The store that is or contains `path`, since file dialogs can navigate into stores."""
    return next(filter(detect_store_kind, (path, *path.parents)), None)


def describe_capture(capture: Capture) -> str:
    height, width = capture.shape
    stored, planned = (sum(f(stack.stored) for stack in capture.stacks) for f in (np.sum, np.size))
    count = f"{stored}" if stored == planned else f"{stored} of {planned}"
    lines = [
        f"{count} frames in {', '.join(capture.colours)}",
        f"{width} × {height} px, NA {capture.na:g}",
    ]
    if capture.time_points > 1:
        lines.append(f"{capture.time_points} time points")
    return "\n".join(lines) + (", simulated" if capture.simulated else "")


def describe_frame(capture: Capture, colour: int, index: int) -> str:
    stack = capture.stacks[colour]
    na = _compute_led_na(stack)[list(stack.patterns.get_row(index))]
    bright_count = np.count_nonzero(na < capture.na)
    if len(na) > 1:
        text = f"{len(na)} LEDs, {bright_count} in bright field. NA {na.min():.3f}–{na.max():.3f}"
    else:
        text = f"{'Bright' if bright_count else 'Dark'} field, NA {na[0]:.3f}"
        if leds := list_lit_leds(stack, index):
            text = f"LED {capture.rig.board.format_address(leds[0])}. {text}"
    has_exposure = stack.stored[index] and np.any(stack.exposure != 1)  # imports may have none
    return f"{text}\nExposure: {stack.exposure[index]:.4g} ms" if has_exposure else text


def find_axial_frame(stack: Stack) -> int:
    """The index of the frame with the lowest maximum illumination NA."""
    patterns, max_na = stack.patterns, np.zeros(len(stack.patterns))
    np.maximum.at(max_na, patterns.frame_indices, _compute_led_na(stack)[patterns.led_indices])
    return int(max_na.argmin())


def list_lit_leds(stack: Stack, frames: int | slice | NDArray[np.bool_]) -> list[Led]:
    """The LEDs that light any of `frames`; empty if the stack has no LED addresses."""
    if stack.leds is None:
        return []
    selected = np.isin(stack.patterns.frame_indices, np.arange(len(stack.patterns))[frames])
    return list(map(tuple, stack.leds[np.unique(stack.patterns.led_indices[selected])].tolist()))


def find_led_frames(stack: Stack, led: Led) -> list[int]:
    """The indices of the frames that `led` lights."""
    if stack.leds is None:
        return []
    matches = (stack.leds[stack.patterns.led_indices] == led).all(axis=1)
    return [int(index) for index in stack.patterns.frame_indices[matches]]


def _compute_led_na(stack: Stack) -> NDArray[np.float64]:
    return np.asarray(np.hypot(*compute_sines(stack.led_xyz_mm).T))


def make_overview_image(capture: Capture) -> DisplayImage:
    """A composite of one raw frame per colour."""
    planes = images.read_raw_amplitude(capture, Region(0, 0, *capture.shape))
    image = images.to_rgb(planes, capture.colours)
    return DisplayImage(image, capture.pixel_um, name="Raw", limits=(0, 255)).build_pyramid()


def load_frame_image(capture: Capture, colour: int, index: int) -> DisplayImage:
    stack = capture.stacks[colour]
    name = "" if stack.stored[index] else "This frame was not acquired"
    image = DisplayImage(stack.frames[index], capture.pixel_um, name=name, value_unit="counts")
    return replace(image, white_level=capture.rig.camera.white_level).build_pyramid()


def make_pupil_image(phase: NDArray[Any], name: str = "") -> DisplayImage:
    limit, pixel = max(0.1, float(np.nanmax(np.abs(phase)))), 2 / len(phase)
    limits, colormap = (-limit, limit), images.PUPIL_COLORMAP
    return DisplayImage(phase, pixel, (-1, -1), "", name, "rad", colormap, limits)


def save_snapshot(
    image: DisplayImage, limits: tuple[float, float], values: NDArray[Any], path: Path, note: str
) -> None:
    """Save `image` as a PNG with a scale bar, and the unscaled `values` as a TIFF beside it."""
    import tifffile

    if image.data.ndim == 3 or image.colormap == "gray":
        pixels = images.to_grey(image.data, *limits)
    else:
        pixels = images.apply_colormap(image.data, *limits, image.colormap)
    is_phase = image.value_unit == "rad" and image.colormap == images.PHASE_COLORMAP
    caption = f"{note} {image.name}".strip()
    images.save_png(pixels, path, image.pixel_size, caption, limits if is_phase else None)
    per_um = 1 / image.pixel_size
    with (
        translate_write_errors(path),
        replace_file_atomically(path.with_suffix(".tif")) as temporary_path,
    ):
        metadata = {"unit": "um", "Info": note, "axes": "CYX"[-values.ndim :]}
        tifffile.imwrite(
            temporary_path, values, imagej=True, resolution=(per_um, per_um), metadata=metadata
        )
