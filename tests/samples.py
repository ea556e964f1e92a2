"""Small captures and results with known content, for the tests of stores, import and export."""

import numpy as np

from fpmscope.data.report import ColourReport, PoseCorrection, Report, Verdict
from fpmscope.data.result import ResultLayout
from fpmscope.rig import Board, Rig
from fpmscope.store.capture_format import CaptureHeader, PlannedStack
from fpmscope.store.capture_writer import create_capture
from fpmscope.store.result_store import create_result

SHAPE = (40, 48)


def make_header(colours=("green",), side=3, shape=SHAPE, **fields):
    rig = fields.pop("rig", Rig(board=Board(rows=side, columns=side)))
    leds = rig.board.leds[: side * side]
    stacks = [
        PlannedStack(
            colour=colour,
            leds=leds,
            led_xyz_mm=[rig.board.get_position_mm(led, colour) for led in leds],
        )
        for colour in colours
    ]
    return CaptureHeader(rig=rig, shape=shape, stacks=stacks, **fields)


def make_frame(time, colour, index, shape=SHAPE):
    ramp = np.arange(shape[0] * shape[1]).reshape(shape) % 97
    return (ramp + 1000 * time + 300 * colour + 11 * index).astype(np.uint16)


def write_capture(path, **fields):
    with create_capture(path, make_header(**fields)) as writer:
        shape = writer.header.shape
        for time in range(writer.header.time_points):
            writer.write_dark(time, np.full(shape, 7 + time, np.uint16), 1.0)
            for colour, stack in enumerate(writer.header.stacks):
                for index in range(len(stack.led_xyz_mm)):
                    writer.write(
                        time, colour, index, make_frame(time, colour, index, shape), 1.0 + index
                    )
    return path


def make_report(colours=("green",), status="good", **fields):
    entries = [
        ColourReport(
            colour=colour,
            wavelength_um=Board().wavelength_um[colour],
            defocus_um=12.5,
            zernike_rad={4: -0.2, 5: 0.05, 6: 0.3, 7: -0.1},
            na=0.1,
            pose=PoseCorrection(),
            curvature_per_mm=0.01,
            black_level=60,
            noise=1e-4,
            resolution_um=1.5,
            illumination_na=[(y, x) for y in (-0.04, 0, 0.04) for x in (-0.04, 0, 0.04)],
            led_brightness=[1.0] * 9,
            led_residual=[0.1] * 8 + [None],
            residual=0.1,
            tile_residual=[[0.1, 0.2]],
            error_curve=[0.5, 0.2, 0.1],
        )
        for colour in colours
    ]
    verdict = Verdict(status=status, summary="The model explains the frames.")
    fields = {"method": "inn-iwf", "verdict": verdict, "region_px": (0, 0, *SHAPE), **fields}
    return Report(colours=entries, **fields)


def make_layers(colour_count=1, shape=(80, 96), seed=0, layers=("amplitude", "phase")):
    y, x = np.indices(shape)
    return {
        layer: np.float32(
            [
                0.6 + 0.4 * np.sin(y / (5 + colour) + seed) * np.cos(x / (7 + layer_index))
                for colour in range(colour_count)
            ]
        )
        for layer_index, layer in enumerate(layers)
    }


def start_result(path, layers, time=0, rows=1000):
    """A writer that has all of `layers`, and is not finished."""
    colour_count, *shape = layers["amplitude"].shape
    colours = ("red", "green", "blue") if colour_count == 3 else ("green",)
    layout = ResultLayout(colours, tuple(shape), 0.43125, tuple(layers), time=time)
    writer = create_result(path, layout)
    for colour in range(colour_count):
        for top in range(0, shape[0], rows):
            writer.write(colour, top, {k: v[colour, top : top + rows] for k, v in layers.items()})
    return writer, colours


def write_result(path, layers=None, time=0, rows=1000, **fields):
    writer, colours = start_result(path, layers or make_layers(), time, rows)
    return writer.commit(make_report(colours, **fields))
