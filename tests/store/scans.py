"""A small multiplexed scan and its result, with known content."""

import numpy as np

from fpmscope import Plan, Rig, open_capture
from fpmscope.data.result import ResultLayout
from fpmscope.region import Region
from fpmscope.store.capture_format import CaptureHeader, FieldVisit, PlannedStack, StagePosition
from fpmscope.store.capture_writer import create_capture
from fpmscope.store.result_store import create_result
from tests.samples import make_report

RAMP = np.arange(16 * 20, dtype=np.uint16).reshape(16, 20)
PATTERNS = [{1: 1.0}, {0: 0.5, 2: 1.0}]
POSITIONS = [StagePosition(x_um=1000 * index, y_um=-50, name=f"A{index}") for index in range(4)]
REGION = Region(2, 4, 8, 10)


def write_scan(path, positions=POSITIONS):
    """Two time points. In a scan, position 1 is skipped and position 3 is not reached."""
    leds = [(0, 0), (0, 1), (0, 2)]
    xyz_mm = [(4 * column, 0, 90) for _, column in leds]
    header = CaptureHeader(
        rig=Rig(plan=Plan(time_points=2, interval_s=30)),
        shape=RAMP.shape,
        stacks=[PlannedStack(colour="green", led_xyz_mm=xyz_mm, leds=leds, patterns=PATTERNS)],
        time_points=2,
        positions=positions,
        corner_px=(8, 12),
    )
    with create_capture(path, header) as writer:
        for time, position, index in np.ndindex(2, min(3, len(positions)), 2):
            if position == 1:
                writer.write_visit(time, position, FieldVisit(skipped=True))
                continue
            value = 100 * time + 10 * position + index
            writer.write(time, 0, index, RAMP + value, 2.0, 1e9 + value, position)
            writer.write_visit(time, position, FieldVisit(focus_um=time - position))
    return path


def make_layout(capture, region=REGION, method="gs"):
    layers = ("amplitude", "phase", "depth")
    return ResultLayout.from_capture(capture, region, 2, layers, {"method": method})


def write_field(path, layout, **options):
    writer = create_result(path, layout, **options)
    image = RAMP + np.float32(100 * layout.time + 10 * layout.position)
    writer.write(0, 0, {name: image * (1 + index) for index, name in enumerate(layout.layers)})
    return writer.commit(make_report())


def write_scan_result(path, capture_path, fields=((1, 2), (0, 0), (0, 2))):
    for time, position in fields:
        write_field(path, make_layout(open_capture(capture_path, time, position)))
    return path
