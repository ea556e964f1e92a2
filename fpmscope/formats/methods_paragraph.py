"""A paragraph for a paper's methods section, from the parameters that a result records."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fpmscope.data.capture import Capture
from fpmscope.data.result import Result
from fpmscope.optics.geometry import compute_sines
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.capture_store import open_capture
from fpmscope.store.result_store import open_result
from fpmscope.store.source_capture import find_source_capture

PUPIL_PHRASES = {
    "zernike": "The pupil was recovered as Zernike polynomials.",
    "free": "The pupil was recovered pixel by pixel.",
    "fixed": "The pupil was not updated during the iterations.",
}


@validate_arguments
def describe_methods(source: str | Path, time: int = 0, position: int = 0) -> str:
    """The methods paragraph of a stored result. It omits the rig if the capture is not found."""
    result = open_result(source, time, position)
    capture_path = find_source_capture(result)
    capture = open_capture(capture_path, time, position) if capture_path else None
    return " ".join([*_describe_acquisition(result, capture), *_describe_reconstruction(result)])


def _describe_acquisition(result: Result, capture: Capture | None) -> Iterator[str]:
    entries = result.report.colours
    verb = "simulated" if result.report.simulated else "acquired"
    wavelengths = _join_values(f"{1000 * entry.wavelength_um:.4g}" for entry in entries)
    is_dpc = result.report.method == "dpc"
    technique = "Differential phase contrast" if is_dpc else "Fourier ptychographic"
    yield f"{technique} images were {verb} at {wavelengths} nm."
    if capture is None:
        sines = [sine for entry in entries for sine in entry.illumination_na]
        yield (
            f"The fitted NA was {entries[0].na:.2g} for the objective, and up to "
            f"{np.hypot(*np.transpose(sines)).max():.2f} for the illumination."
        )
        return
    rig, stacks = capture.rig, [s for s in capture.stacks if s.colour in result.colours]
    height, width = capture.shape
    yield (
        f"The objective had an NA of {capture.na:g} at a magnification of "
        f"{rig.objective.magnification:.4g}×, and frames had {width} × {height} pixels of "
        f"{rig.camera.pixel_um:g} µm ({capture.pixel_um:.3g} µm at the sample)."
    )
    stack = stacks[0]
    used_leds = np.unique(stack.patterns.led_indices[stack.stored[stack.patterns.frame_indices]])
    positions_mm = stack.led_xyz_mm[used_leds]
    illumination_na = float(np.hypot(*compute_sines(positions_mm).T).max())
    geometry = ""
    if stack.leds is not None:  # otherwise the positions are not those of the rig's board
        pitch = "" if rig.board.positions_mm else f" with a pitch of {rig.board.pitch_mm:g} mm"
        geometry = f" of an array{pitch}, {rig.board.height_mm:.4g} mm from the sample,"
    yield (
        f"{len(used_leds)} LEDs{geometry} gave an illumination NA of up to {illumination_na:.2f} "
        f"and a synthetic NA of up to {illumination_na + capture.na:.2f}."
    )
    led_count = np.bincount(stack.patterns.frame_indices).max()
    leds = "one LED" if led_count == 1 else f"up to {led_count} LEDs"
    counts = _join_values(dict.fromkeys(str(s.stored.sum()) for s in stacks))
    exposures = np.concatenate([s.exposure[s.stored] for s in stacks])
    exposure = ""
    if stack.timestamps is not None:  # an import's exposures may be relative
        ends = dict.fromkeys(f"{value:.3g}" for value in (exposures.min(), exposures.max()))
        exposure = f" and exposed for {' to '.join(ends)} ms"
    scope = " per colour" * (len(stacks) > 1)
    yield f"There were {counts} frames{scope}, each lit by {leds}{exposure}."
    if capture.time_points > 1:
        interval = f", {capture.interval_s:g} s apart" * bool(capture.interval_s)
        yield f"The time-lapse had {capture.time_points} planned time points{interval}."
    if capture.position_count > 1:
        yield f"The scan had {capture.position_count} stage positions."


def _describe_reconstruction(result: Result) -> Iterator[str]:
    report, settings = result.report, result.report.settings
    program = f"fpmscope {report.versions.get('fpmscope', '')}".strip()
    device = {"cpu": " on a CPU", "cuda": " on a GPU"}.get(settings.get("device", "")[:4], "")
    yield f"Amplitude and phase were reconstructed with {program} (method {report.method}){device}."
    if settings.get("self_calibration"):
        yield "The LED positions and brightness and the defocus were calibrated from the frames."
    if "passes" in settings:
        solver = "The INN_IWF solver" if settings.get("wirtinger_step") else "The solver"
        count = settings["passes"]
        duration = f"for {count} iteration{'s' * (count > 1)}" if count else "to convergence"
        yield f"{solver} ran {duration}."
    if phrase := PUPIL_PHRASES.get(settings.get("pupil", "")):
        yield phrase
    if "physics_amplitude" in result.layers:
        weights = "custom" if settings.get("weights") else "its built-in"
        yield f"The RLMN neural network, with {weights} weights, then refined the images."
    if "depth" in result.layers:
        yield "Several focal planes were merged into an all-in-focus image."
    if fields := settings.get("field_corners_px"):
        yield f"{len(fields)} overlapping fields were registered and stitched."
    if settings.get("unwrap"):
        yield "The phase was unwrapped."
    resolutions = _join_values(f"{entry.resolution_um:.2f}" for entry in report.colours)
    yield (
        f"The images have {result.shape[1]} × {result.shape[0]} pixels of {result.pixel_um:.3g} "
        f"µm, and an estimated full-period resolution of {resolutions} µm."
    )
    if (status := report.verdict.status) != "good":
        yield f"The automatic quality check rated the reconstruction as {status}."


def _join_values(values: Iterable[str]) -> str:
    *first, last = values
    return f"{', '.join(first)} and {last}" if first else last
