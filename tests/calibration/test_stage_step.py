from dataclasses import replace

import numpy as np
import pytest

from fpmscope import Rig
from fpmscope.devices.mock.flaws import careful_build
from fpmscope.errors import ErrorCode
from tests.devices.fakes import expect_error

RIG = Rig(board={"rows": 5, "columns": 5})


def test_mirrored_and_rotated_axes_are_measured(create_harness):
    axes = [[0.05, -0.98], [-0.98, -0.05]]
    truth = careful_build(RIG.changed(stage={"axes": axes, "focus_scale": -1}))
    harness = create_harness(RIG, truth)
    result = harness.run("stage")
    assert result.is_ok and np.allclose(result.rig.stage.axes, axes, atol=0.003)
    assert result.rig.stage.focus_scale == pytest.approx(-1, abs=0.1)
    assert harness.microscope.stage.get_position() == (0, 0, 0)


def test_a_blank_slide_is_refused_and_a_rig_without_a_stage_passes(create_harness):
    harness = create_harness(RIG, careful_build(RIG), "blank")
    with expect_error(ErrorCode.NO_DETAIL):
        harness.run("stage")
    assert harness.microscope.stage.get_position() == (0, 0, 0)
    harness.microscope = replace(harness.microscope, stage=None)
    assert harness.run("stage").rig == RIG
