"""The smallest pixel that can be reconstructed. Smaller values are usually a wrong unit."""

from fpmscope.errors import RigError
from fpmscope.rig.model import Rig

MAX_PIXELS_PER_PERIOD = 600
"""Beyond this, a self-calibration patch contains no spatial frequency that the objective passes."""


def require_min_pixel_size(
    rig: Rig, wavelength_um: float, frame_side_px: int = MAX_PIXELS_PER_PERIOD
) -> None:
    """One resolved period, wavelength / NA, must also fit in the frame's longer side."""
    camera_pixel_um, objective = rig.camera.pixel_um, rig.objective
    min_pixel_um = wavelength_um / objective.na / min(frame_side_px, MAX_PIXELS_PER_PERIOD)
    if rig.pixel_um < min_pixel_um:
        frames = f" and frames of {frame_side_px} pixels" * (frame_side_px < MAX_PIXELS_PER_PERIOD)
        raise RigError(
            f"camera.pixel_um = {camera_pixel_um:g} and objective.magnification = "
            f"{objective.magnification:g} give a pixel of {rig.pixel_um:.3g} µm on the sample. "
            f"The minimum for NA {objective.na:g}{frames} is {min_pixel_um:.3g} µm: pixel_um must "
            f"be at least {min_pixel_um * objective.magnification:.3g}, or magnification at most "
            f"{camera_pixel_um / min_pixel_um:.3g}. Give pixel_um in micrometres, and the "
            "magnification from the sample to the sensor, without an eyepiece.",
            min_pixel_um=min_pixel_um,
        )
