import numpy as np
import pytest

from fpmscope import Capture, Rig, import_capture, load_rig, reconstruct, save_rig
from fpmscope.errors import FpmError, RigError
from fpmscope.rig.sampling import require_min_pixel_size

BOARD = {"rows": 2, "columns": 2}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"camera": {"pixel_um": 0.00345}}, "pixel_um = 0.00345.*at least 0.33"),
        ({"objective": {"magnification": 400}}, "magnification = 400.*at most 41.5"),
    ],
)
def test_rig_loads_but_import_is_refused(tmp_path, values, message):
    save_rig(Rig(board=BOARD, **values), tmp_path / "rig.toml")
    rig = load_rig(tmp_path / "rig.toml")
    np.save(tmp_path / "frames.npy", np.ones((4, 64, 64), np.uint8))
    with pytest.raises(RigError, match=message):
        import_capture(tmp_path / "frames.npy", rig, tmp_path / "capture.ome.zarr")


def test_reconstruction_is_refused():
    sines = [[0, 0], [0, 0.04], [0.04, 0], [0.04, 0.04]]
    capture = Capture.from_arrays(
        np.ones((4, 64, 64)), wavelength_um=0.532, pixel_um=0.03, na=0.1, illumination_na=sines
    )
    with pytest.raises(RigError, match=r"pixel_um = 0\.03 "):
        reconstruct(capture)


def test_strongly_oversampled_rig_is_accepted():
    rig = Rig(camera={"pixel_um": 1.12}, objective={"magnification": 40, "na": 0.1})
    require_min_pixel_size(rig, 0.63)
    with pytest.raises(RigError, match="frames of 64 pixels"):
        require_min_pixel_size(rig, 0.63, 64)


def test_import_of_too_many_time_points_is_refused(tmp_path):
    np.lib.format.open_memmap(tmp_path / "frames.npy", "w+", "u1", (4 * 100_001, 16, 16)).flush()
    with pytest.raises(FpmError, match=r"100,?001.*100,?000"):
        import_capture(
            tmp_path / "frames.npy", Rig(board=BOARD), tmp_path / "c.ome.zarr", time_lapse=True
        )
