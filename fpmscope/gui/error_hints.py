"""Maps an error's code and values to the control that corrects it."""

from collections.abc import Mapping
from typing import Any

from fpmscope.errors import ErrorCode

# Controls by the Python parameter that they set.
PAGE_CONTROLS = {
    "method": "“Method” under Reconstruct > Advanced",
    "device": "“Device” under Reconstruct > Advanced",
    "weights": "“Weights” under Reconstruct > Advanced",
    "region": "“Only the yellow region” under Reconstruct > Advanced",
    "mock": "Microscope > Use the simulated microscope",
}
IMPORT_CONTROLS = {
    "rig": "“Rig”",
    "leds": "“LEDs”",
    "order": "“LED order”",
    "exposures": "“Exposures”",
    "amplitude": "“Values”",
    "colours": "“Colour”",
    "time_lapse": "“Time-lapse”",
    "check": "the “Check” box",
}
CODE_HINTS = {ErrorCode.CAPTURE_INCOMPLETE: "To resume a capture, open it and press Resume."}


def format_hint(code: ErrorCode, values: Mapping[str, Any], controls: Mapping[str, str]) -> str:
    """Empty if neither `code` nor the parameters in `values` correspond to a control."""
    parameters = values.get("parameter", ""), *values.get("parameters", ())
    hints = [f"Set {name} with {controls[name]}." for name in parameters if name in controls]
    return " ".join([*hints, CODE_HINTS.get(code, "")]).strip()
