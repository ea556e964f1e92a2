"""A mock microscope whose images encode the LED that was lit during their exposure."""

import math

import numpy as np
import torch

from fpmscope import Plan, Rig, open_capture
from fpmscope.acquisition.microscope import Microscope
from fpmscope.devices.mock.camera import BLACK_LEVEL, ELECTRONS_PER_COUNT, MockCamera
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.open import open_board

BITS = 12
SMALL_PLAN = Plan(roi="32x32", window=3)


def compute_electrons_per_ms(chain_index):
    """Bright in the middle of the board and dimmer outward, so that exposures must change."""
    row, column = divmod(chain_index, 20)
    return 900 / 3 ** math.hypot(row - 9, column - 9)


class BarcodeCamera(MockCamera):
    """Two columns for each bit of the LED and its channel, and then a plain bright part."""

    before_exposure = staticmethod(lambda: None)

    def _grab_frame(self, pulse, cancel):
        self.before_exposure()
        return super()._grab_frame(pulse, cancel)

    def _render_image(self, imperfections, cancel):
        image = torch.zeros(self.roi.height, self.roi.width)
        for chain_index, channel_levels in self._microscope.board.lit.items():
            code = chain_index * 4 + int(np.argmax(channel_levels))
            columns = [code >> (x // 2) & 1 or x >= 2 * BITS for x in range(self.roi.width)]
            image += compute_electrons_per_ms(chain_index) * torch.tensor(columns)
        return image


def open_barcode_microscope(rig=None, mock=None):
    rig = rig or Rig(plan=SMALL_PLAN)
    mock = mock or MockMicroscope(flaws=Flaws(rig))
    return Microscope(
        rig, BarcodeCamera(mock, rig.camera), open_board(rig.changed(link=mock.link)), mock
    )


def verify_frames(path):
    """Check every logged frame against its label, and return them by (time, colour, LED)."""
    verified = {}
    for time in range(open_capture(path).time_points):
        capture = open_capture(path, time)
        board = capture.rig.board
        for stack in (stack for stack in capture.stacks if stack.stored.any()):
            frames, darks = stack.frames[:], stack.darks[:]
            assert abs(darks.mean(axis=(1, 2)) - BLACK_LEVEL).max() < 1
            for index in np.flatnonzero(stack.stored):
                led, exposure_ms = tuple(stack.leds[index].tolist()), stack.exposure[index]
                columns = frames[index].mean(axis=0) - BLACK_LEVEL
                level = columns[2 * BITS :].mean()
                code = sum(int(columns[2 * bit] > level / 2) << bit for bit in range(BITS))
                assert code == board.get_chain_index(led) * 4 + board.colour_order.index(
                    stack.colour[0]
                )
                expected = (
                    compute_electrons_per_ms(board.get_chain_index(led))
                    * exposure_ms
                    / ELECTRONS_PER_COUNT
                )
                assert abs(level / expected - 1) < 0.03
                assert exposure_ms in stack.dark_exposure
                verified[time, stack.colour, led] = frames[index].tobytes()
    return verified
