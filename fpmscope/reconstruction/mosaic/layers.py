"""Write one colour's tiles as the amplitude and phase layers of a result."""

from collections import deque
from concurrent.futures import Future

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.report import Layer
from fpmscope.data.result import Image, ResultWriter
from fpmscope.reconstruction.compute import open_thread_pool
from fpmscope.reconstruction.mosaic.blend import Mosaic
from fpmscope.store.pyramid import STRIP_ROWS

FINAL: tuple[Layer, Layer] = ("amplitude", "phase")
PHYSICS: tuple[Layer, Layer] = ("physics_amplitude", "physics_phase")
STRIPS_AHEAD = 3


def list_layers(network: bool) -> tuple[Layer, ...]:
    return FINAL + PHYSICS if network else FINAL


def write_layers(
    writer: ResultWriter, colour: int, mosaic: Mosaic, unwrap: bool, cancel: CancelToken
) -> None:
    ahead: deque[Future[tuple[Image, Image]]] = deque()
    height, last_row = mosaic.height, None
    step = mosaic.settings.unwrap_rows if unwrap else STRIP_ROWS
    with open_thread_pool() as pool:
        for top in range(0, height, step):
            for later in range(top + len(ahead) * step, height, step)[: STRIPS_AHEAD - len(ahead)]:
                ahead.append(pool.submit(mosaic.blend_strip, later, min(later + step, height)))
            amplitudes, phases = ahead.popleft().result()
            cancel.check()
            if unwrap:
                unwrapped = _unwrap_strip(phases[0], last_row)
                phases += _round_to_cycles(unwrapped - phases)
                last_row = unwrapped[-1]
            # Tiles hold the solver's image first, and the final image last.
            strips = dict(zip(FINAL, (amplitudes[-1], phases[-1]), strict=True))
            if len(phases) > 1:
                strips.update(zip(PHYSICS, (amplitudes[0], phases[0]), strict=True))
            mosaic.release_tiles(top + step)
            writer.write(colour, top, strips)


def _unwrap_strip(phase: Image, previous_row: Image | None) -> Image:
    from skimage.restoration import unwrap_phase  # slow to import, and only on request

    unwrapped: Image = unwrap_phase(phase, rng=0).astype(np.float32)
    # The first strip keeps its background near 0, and each other one continues the last.
    offset = -unwrapped if previous_row is None else previous_row - unwrapped[0]
    return unwrapped + _round_to_cycles(np.median(offset, keepdims=True))


def _round_to_cycles(phase: Image) -> Image:
    return np.asarray(np.rint(phase / (2 * np.pi)) * (2 * np.pi), np.float32)
