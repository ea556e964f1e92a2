"""Check that the camera detects the axial LED, with counts proportional to the exposure."""

from collections.abc import Sequence
from typing import Any

from fpmscope.acquisition.exposure import Trial, find_exposure
from fpmscope.acquisition.frame_acquirer import FrameAcquirer
from fpmscope.acquisition.frame_specs import list_pattern_rows, plan_stacks
from fpmscope.acquisition.latency import reset_latency
from fpmscope.acquisition.microscope import Microscope
from fpmscope.cancellation import CancelToken
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.region import Region
from fpmscope.rig import Colour, Led, Rig

SIDE_PX = 256
INITIAL_EXPOSURE_MS, MAX_EXPOSURE_MS = 10.0, 1000.0
MIN_SIGNAL = 0.05  # of the white level, above a dark frame
LINEARITY_TOLERANCE = 0.15  # of the signal at half the exposure; PWM dimming alone can cause 0.1


def get_axial_led(rig: Rig) -> tuple[Led, Colour]:
    """The first LED and colour of a capture."""
    stack = plan_stacks(rig, Region(0, 0, rig.camera.height_px, rig.camera.width_px))[0]
    return list_pattern_rows(rig, stack)[0].leds[0], stack.colour


def check_illumination(microscope: Microscope, cancel: CancelToken) -> dict[str, Any]:
    """Return the measured values, or raise a DeviceError that names the likely causes."""
    rig, camera = microscope.rig, microscope.camera
    led, colour = get_axial_led(rig)
    camera.set_roi(camera.centred_roi(SIDE_PX, SIDE_PX))
    reset_latency(camera)
    acquirer = FrameAcquirer(microscope, rig, cancel)

    def measure_signal(exposure_ms: float) -> Trial:
        """The fill is the mean signal. The lit frame is first, to detect a delayed exposure."""
        lit, dark = (acquirer.acquire_frame(leds, colour, exposure_ms) for leds in ([led], []))
        signal = float(lit.pixels.mean() - dark.pixels.mean()) / lit.white_level
        saturated = bool((lit.pixels >= lit.white_level).mean() > 0.001)
        return Trial(lit, lit.exposure_ms or exposure_ms, signal, saturated)

    _, exposure_ms, signal, _ = find_exposure(
        measure_signal, _choose_exposure, INITIAL_EXPOSURE_MS, camera
    )
    if abs(signal) < MIN_SIGNAL:  # negative if the lit frame arrived instead of the dark one
        raise DeviceError(
            f"The camera does not detect the {colour} LED at {rig.board.format_led(led)} in "
            f"{exposure_ms:.3g} ms. Remove the lens cap, block ambient light, power the LEDs, and "
            "centre that LED under the objective. If another LED lit, correct `serpentine` and "
            "`centre_led` under [board].",
            ErrorCode.NO_LIGHT,
        )
    acquirer.ensure_latency([led], colour, exposure_ms)
    _, short_ms, short_signal, _ = measure_signal(exposure_ms / 2)
    expected = signal * short_ms / exposure_ms
    if abs(short_signal - expected) > LINEARITY_TOLERANCE * expected:
        raise DeviceError(
            f"The signal is {signal:.0%} of full scale at {exposure_ms:.3g} ms and "
            f"{short_signal:.0%} at {short_ms:.3g} ms, which is not proportional. Block ambient "
            "light, check the LEDs' power supply, and raise `settle_ms` under [link].",
            ErrorCode.NONLINEAR_FRAMES,
        )
    trigger = rig.camera.trigger
    return {"colour": colour, "signal": signal, "exposure_ms": exposure_ms, "trigger": trigger}


def _choose_exposure(trials: Sequence[Trial]) -> float | None:
    """Lengthen the exposure until there is a signal, then shorten it while it saturates."""
    _, exposure_ms, signal, saturated = trials[-1]
    if saturated:
        return exposure_ms / 3
    if abs(signal) >= MIN_SIGNAL or exposure_ms >= MAX_EXPOSURE_MS:
        return None
    # False after a saturated trial, and at the camera's own maximum exposure.
    is_longest = all(trial.exposure_ms < exposure_ms for trial in trials[:-1])
    return min(exposure_ms * 5, MAX_EXPOSURE_MS) if is_longest else None
