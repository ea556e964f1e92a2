"""A whole microscope. Every default is the rig of the INN_IWF and RLMN papers."""

from fpmscope.rig.base import RigBaseModel
from fpmscope.rig.board import Board
from fpmscope.rig.calibration import Calibration
from fpmscope.rig.imaging import Camera, Objective
from fpmscope.rig.link import LinkSettings
from fpmscope.rig.plan import Plan
from fpmscope.rig.stage import MicroManagerSettings, StageSettings


class Rig(RigBaseModel):
    name: str = ""
    objective: Objective = Objective()
    camera: Camera = Camera()
    board: Board = Board()
    link: LinkSettings = LinkSettings()
    stage: StageSettings = StageSettings()
    micromanager: MicroManagerSettings = MicroManagerSettings()
    plan: Plan = Plan()
    calibration: Calibration | None = None

    @property
    def pixel_um(self) -> float:
        """The size of a camera pixel on the sample."""
        return self.camera.pixel_um / self.objective.magnification
