"""Expand a plan into a sensor region, LED patterns and a sequence of frames."""

import math
from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple

from fpmscope.acquisition.illumination import compute_offset_mm, plan_patterns
from fpmscope.devices.camera import Camera
from fpmscope.devices.errors import UnsupportedError
from fpmscope.errors import ErrorCode, RigError
from fpmscope.optics import geometry
from fpmscope.region import Region
from fpmscope.rig import Colour, Led, Rig
from fpmscope.rig.plan import RoiSettings
from fpmscope.store.capture_format import CaptureHeader, PlannedStack


class PatternRow(NamedTuple):
    """The LEDs that light one frame, from the axis outward."""

    leds: tuple[Led, ...]
    colour: Colour
    na: float  # of the first LED, at the centre of the frame
    radius_pitches: int  # its distance from the axis


class FrameSpec(NamedTuple):
    """One frame of a capture."""

    time: int
    position: int
    channel: int
    frame_index: int  # within the channel
    pattern: PatternRow


def select_region(camera: Camera, roi: RoiSettings | Region | None) -> Region:
    """Set the camera to the allowed region that is nearest to `roi`."""
    if not isinstance(roi, RoiSettings):
        return camera.set_roi(roi)
    shape = camera.limits.sensor_shape
    if not (region := roi.resolve_region(shape)).is_inside(shape):
        raise RigError(
            f"roi, {region.width}x{region.height} pixels at left {region.left}, top {region.top}, "
            f"exceeds the sensor's {shape[1]}x{shape[0]}. Choose a region that lies on the sensor.",
            ErrorCode.INVALID_PARAMETER,
            parameter="roi",
        )
    return camera.set_roi(roi.resolve_region(shape, camera.centred_roi(*region.shape).shape))


def plan_stacks(rig: Rig, roi: Region) -> list[PlannedStack]:
    """Each colour's LEDs and patterns, as seen from the centre of `roi`."""
    offset_mm = compute_offset_mm(rig, roi)
    patterns = plan_patterns(rig, roi)
    leds = list(dict.fromkeys(chain(*patterns)))
    indices = {led: index for index, led in enumerate(leds)}
    rows = [{indices[led]: 1.0 for led in pattern} for pattern in patterns]
    is_identity = all(len(pattern) == 1 for pattern in patterns)

    def plan_stack(colour: Colour) -> PlannedStack:
        positions = (rig.board.get_position_mm(led, colour) for led in leds)
        xyz_mm = [(x - offset_mm.real, y - offset_mm.imag, z) for x, y, z in positions]
        return PlannedStack(
            colour=colour, leds=leds, led_xyz_mm=xyz_mm, patterns=None if is_identity else rows
        )

    return list(map(plan_stack, rig.plan.colours))


def list_pattern_rows(rig: Rig, stack: PlannedStack) -> list[PatternRow]:
    leds, patterns = stack.leds or [], stack.build_patterns()
    if (patterns.weights != 1).any():
        raise UnsupportedError(
            "The patterns have weights other than 1, but a capture lights all LEDs of a frame at "
            "full brightness. Start a new capture."
        )
    nas = [math.hypot(*sine) for sine in geometry.compute_sines(stack.led_xyz_mm)]
    rows = []
    for row in map(patterns.get_row, range(len(patterns))):
        inner, *_ = outward = sorted(row, key=nas.__getitem__)
        radius = rig.board.compute_ring_index(math.hypot(*stack.led_xyz_mm[inner][:2]))
        rows.append(PatternRow(tuple(leds[n] for n in outward), stack.colour, nas[inner], radius))
    return rows


def iter_frame_specs(header: CaptureHeader) -> Iterator[FrameSpec]:
    """In acquisition order, and lazily: a time-lapse can have millions of frames."""
    channels = [list_pattern_rows(header.rig, stack) for stack in header.stacks]
    for time, position in product(range(header.time_points), range(header.position_count)):
        for channel, rows in enumerate(channels):
            for index, row in enumerate(rows):
                yield FrameSpec(time, position, channel, index, row)
