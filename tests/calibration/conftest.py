from contextlib import ExitStack
from dataclasses import replace

import pytest

from fpmscope import connect
from fpmscope.calibration.procedure import CalibrationProcedure
from fpmscope.calibration.step_table import CHECK_STEP, STEPS
from fpmscope.devices.mock.microscope import MockMicroscope


class CalibrationHarness:
    """A simulated microscope, whose true parameters the steps cannot access."""

    def __init__(self, exit_stack, rig, imperfections, sample, seed):
        self.mock = MockMicroscope(rig, seed=seed, sample=sample, flaws=imperfections)
        self.microscope = replace(exit_stack.enter_context(connect(rig, self.mock)), mock=None)
        self.procedure = CalibrationProcedure(rig)

    def run(self, name, **keywords):
        return self.procedure.run(STEPS.get(name, CHECK_STEP), self.microscope, **keywords)


@pytest.fixture
def create_harness():
    with ExitStack() as exit_stack:
        yield lambda rig, imperfections, sample="tissue", seed=0: CalibrationHarness(
            exit_stack, rig, imperfections, sample, seed
        )
