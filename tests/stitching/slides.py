"""Fields cut from a known slide, with the errors of a stage and of separate reconstructions."""

import numpy as np
from scipy import fft, ndimage

from fpmscope.data.result import ResultLayout
from fpmscope.store.result_store import create_result
from tests.samples import make_report

PIXEL_UM, SHAPE, STEP_PX, BORDER_PX = 0.5, (120, 150), (84, 112), 16


def make_slide(rows, columns, seed=0, amplitude_contrast=0.12, phase_rad=0.5):
    """Amplitude and unwrapped phase. Both are band-limited, so a Fourier shift is exact."""
    shape = np.multiply(STEP_PX, (rows - 1, columns - 1)) + SHAPE + 2 * BORDER_PX
    noise = np.random.default_rng(seed).standard_normal((3, *shape))
    a, b, c = (
        ndimage.gaussian_filter(n, s, mode="wrap") for n, s in zip(noise, (2, 2, 12), strict=True)
    )
    return 0.7 + amplitude_contrast * a / a.std(), 0.2 * b / b.std() + phase_rad * c / c.std()


def list_corners(rows, columns):
    return np.indices((rows, columns)).reshape(2, -1).T * STEP_PX + BORDER_PX


def cut_region(slide, corner_px, shape=SHAPE):
    return [
        fft.ifft2(ndimage.fourier_shift(fft.fft2(image), -corner_px)).real[: shape[0], : shape[1]]
        for image in slide
    ]


def make_field(slide, corner_px, rng, path=None, status="good", capture=None, **metadata):
    """With a random gain, phase offset and tilt."""
    amplitude, phase = cut_region(slide, corner_px)
    y, x = np.ix_(*(np.linspace(-1, 1, side) for side in SHAPE))
    phase = phase + rng.uniform(-9, 9) + rng.uniform(-0.7, 0.7) * y + rng.uniform(-0.7, 0.7) * x
    if not metadata.get("parameters", {}).get("unwrap"):
        phase = np.angle(np.exp(1j * phase))
    layers = {"amplitude": amplitude * rng.uniform(1, 1.3), "phase": phase, "depth": 0 * y * x + 7}
    layout = ResultLayout(("green",), SHAPE, PIXEL_UM, tuple(layers), **metadata)
    writer = create_result(path, layout)
    writer.write(0, 0, layers)
    return writer.commit(make_report(status=status, capture=capture and str(capture)))


def make_scan(slide, rows, columns, seed=0, **options):
    """The fields, their nominal (x, y) in µm, and their true (y, x) in pixels."""
    rng, nominal_px = np.random.default_rng(seed), list_corners(rows, columns)
    true_px = nominal_px + rng.uniform(-8, 8, nominal_px.shape)
    fields = [make_field(slide, corner_px, rng, **options) for corner_px in true_px]
    return fields, nominal_px[:, ::-1] * PIXEL_UM, true_px


def get_corners(mosaic):
    return np.array([*mosaic.report.settings["field_corners_px"].values()])
