"""FFTW plans on buffers that stay in the CPU's cache."""

import threading
from contextlib import suppress
from functools import cache, lru_cache

import platformdirs
import pyfftw

from fpmscope.files import replace_file_atomically

WISDOM_PATH = platformdirs.user_cache_path("fpmscope") / f"fftw-{pyfftw.__version__}.wisdom"
PLANNING_LIMIT_S = 2.0  # rarely reached; a plan that is cut short is slower, and is cached too
MAX_WORKSPACES = 64

_planning_lock = threading.Lock()


class FftWorkspace:
    """The buffers and unnormalised transforms of one frame: (LED, y, 2 * x) float32 pairs.

    `to_camera` maps `filtered` to `field` and leaves its zero padding intact. `to_pupil` maps
    `field` to `error`.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        filtered, field, error = (pyfftw.empty_aligned(shape, "complex64") for _ in range(3))
        options = {"axes": (1, 2), "planning_timelimit": PLANNING_LIMIT_S}
        with _planning_lock:
            _load_wisdom()
            wisdom = pyfftw.export_wisdom()[1]
            self.to_camera = pyfftw.FFTW(
                filtered, field, direction="FFTW_BACKWARD", **options
            ).execute
            self.to_pupil = pyfftw.FFTW(field, error, **options).execute
            if (updated := pyfftw.export_wisdom()[1]) != wisdom:
                with suppress(OSError), replace_file_atomically(WISDOM_PATH) as path:
                    path.write_bytes(updated)
        filtered[:] = 0  # planning overwrites the buffers
        self.filtered, self.field, self.error = (
            a.view("float32") for a in (filtered, field, error)
        )


def get_workspace(
    led_count: int, field_shape: tuple[int, int], box: tuple[int, ...]
) -> FftWorkspace:
    """This thread's workspace for windows of shape `box`, beyond which `filtered` stays zero."""
    return _create_workspace((led_count, *field_shape), box, threading.get_ident())


@lru_cache(MAX_WORKSPACES)
def _create_workspace(shape: tuple[int, ...], box: tuple[int, ...], thread: int) -> FftWorkspace:
    return FftWorkspace(shape)


@cache
def _load_wisdom() -> None:
    """Measured plans take about 0.2 s each to find, so they are kept between runs."""
    with suppress(OSError):
        pyfftw.import_wisdom((b"", WISDOM_PATH.read_bytes(), b""))
