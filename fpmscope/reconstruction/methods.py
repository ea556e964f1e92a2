"""The reconstruction methods, which are presets of `SolverSettings`."""

from dataclasses import replace
from typing import Any

from fpmscope.errors import ErrorCode, ReconstructionError
from fpmscope.reconstruction.settings import DEFAULT_SOLVER, SolverSettings, TilingSettings

_DETAIL_TILING = TilingSettings(overlap_px=24, margins_px=(12, 12))  # no low-frequency phase
_GS = SolverSettings(
    "gs",
    "Gerchberg-Saxton, for comparison",
    passes=20,
    wirtinger_step=False,
    pupil="fixed",
    noise_aware=False,
    self_calibration=False,
    slow_phase=False,
    tiling=_DETAIL_TILING,
)
_INNM = replace(_GS, step=0.5, pupil="zernike")
_RLMN = replace(DEFAULT_SOLVER, passes=1, slow_phase=False, tiling=_DETAIL_TILING)


def _derive_method(base: SolverSettings, name: str, text: str, **changes: Any) -> SolverSettings:
    description = text if base.self_calibration else f"{text}, for comparison"
    return replace(base, name=name, description=description, **changes)


_PRESETS = (
    _derive_method(DEFAULT_SOLVER, "full", "INN_IWF, then the network", network=True),
    DEFAULT_SOLVER,
    _derive_method(_RLMN, "rlmn", "Fastest: one pass, then the network", network=True),
    _GS,
    _derive_method(_GS, "as", "Adaptive step", adaptive_step=True),
    _derive_method(_GS, "epry", "EPRY's free pupil", pupil="free"),
    _derive_method(_INNM, "jiang", "No pupil recovery", pupil="fixed"),
    _derive_method(_INNM, "innm", "No Wirtinger step"),
    _derive_method(_INNM, "inn-iwf-paper", "INN_IWF as published", wirtinger_step=True),
)
METHODS = {method.name: method for method in _PRESETS}
DEFAULT_METHOD = "full"


def get_method(name: str) -> SolverSettings:
    if method := METHODS.get(name.lower().replace("_", "-")):
        return method
    message = f"There is no method {name!r}. Choose one of: {', '.join(METHODS)}."
    raise ReconstructionError(message, ErrorCode.INVALID_PARAMETER, parameter="method")
