"""A rig on Micro-Manager's real demo camera, XY stage and focus stage."""

from importlib.util import find_spec

from fpmscope.rig import Rig
from tests.devices.fakes import require_dependency

CONFIGURATION = """\
Property,Core,Initialize,0
Device,Camera,DemoCamera,DCam
Device,XY,DemoCamera,DXYStage
Device,Z,DemoCamera,DStage
Property,Core,Initialize,1
Property,Core,Camera,Camera
Property,Core,XYStage,XY
Property,Core,Focus,Z
ConfigGroup,System,Startup,Camera,PixelType,16bit
"""
STAGE_LIMITS = {"x_range_um": (-9000, 9000), "y_range_um": (-9000, 9000), "z_range_um": (-200, 200)}


def create_demo_rig(directory, configuration=CONFIGURATION, **stage):
    require_dependency(find_spec("mm_test_adapters"), "mm-test-adapters")
    from mm_test_adapters import device_adapter_path

    (path := directory / "demo.cfg").write_text(configuration)
    return Rig(
        camera={"driver": "micromanager"},
        stage={"driver": "micromanager", "settle_ms": 0} | STAGE_LIMITS | stage,
        micromanager={"config": str(path), "directory": device_adapter_path()},
    )
