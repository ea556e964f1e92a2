import math

import pytest

from fpmscope.errors import RigError
from fpmscope.rig import Board, Camera, Objective, Plan, Rig
from fpmscope.rig.design import design, require_feasible_design


def test_the_papers_rig():
    metrics = design(Rig())
    assert (metrics.colour, metrics.leds, metrics.bright_field_leds) == ("green", 225, 21)
    assert metrics.synthetic_na == pytest.approx(0.1 + 28 / math.hypot(28, 100))
    assert metrics.resolution_um == pytest.approx(1.44, abs=0.005)
    assert metrics.raw_resolution_um == pytest.approx(5.32)
    assert metrics.sampling == pytest.approx(0.532 / 0.4 / 0.8625)
    assert not metrics.problems
    assert not metrics.cautions


def test_leds_one_pupil_radius_apart_overlap_as_two_such_circles_do():
    step_mm = 100 * math.tan(math.asin(0.1))
    overlap = design(Rig(), led_xyz_mm=[(0, 0, 100), (step_mm, 0, 100)]).overlap
    assert overlap == pytest.approx(2 / 3 - math.sqrt(3) / (2 * math.pi))


@pytest.mark.parametrize(
    ("rig", "message"),
    [
        (Rig(board=Board(height_mm=15)), "overlap by 0%.*height_mm"),
        (Rig(board=Board(shift_mm=(70, 0))), "no bright-field frame"),
        (Rig(objective=Objective(magnification=0.4)), "more magnification"),
        (Rig(plan=Plan(window=1)), "One LED"),
    ],
)
def test_infeasible_rig_error_names_the_cause(rig, message):
    with pytest.raises(RigError, match=message):
        require_feasible_design(rig)


def test_an_undersampled_camera_works():
    metrics = require_feasible_design(
        Rig(objective=Objective(magnification=2), camera=Camera(pixel_um=5))
    )
    assert metrics.sampling < 1
    assert not metrics.cautions
