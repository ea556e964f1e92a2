"""The description of a microscope, as frozen models that are saved as TOML."""

from fpmscope.rig.base import COLOURS, Colour
from fpmscope.rig.board import Board, Led
from fpmscope.rig.file import load_rig, save_rig
from fpmscope.rig.imaging import Camera, Objective
from fpmscope.rig.model import Rig
from fpmscope.rig.plan import Plan
from fpmscope.rig.scan import Scan

__all__ = [
    "COLOURS",
    "Board",
    "Camera",
    "Colour",
    "Led",
    "Objective",
    "Plan",
    "Rig",
    "Scan",
    "load_rig",
    "save_rig",
]
