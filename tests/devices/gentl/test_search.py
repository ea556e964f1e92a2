import os

import pytest

from fpmscope.devices.gentl import search
from fpmscope.devices.open import open_camera
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Camera, Rig
from tests.devices.fakes import expect_error

VENDOR_DIRECTORY = "The Imaging Source Europe GmbH/IC4 GenTL Driver for USB3Vision Devices 1.4/bin"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Creates empty producer files. The search path has the directories a and b."""
    monkeypatch.setattr(search, "VENDOR_FILES", [(tmp_path, search.VENDOR_FILES[0][1])])
    entries = [str(tmp_path / "a"), "", f'"{tmp_path / "b"}"', str(tmp_path / "gone")]
    monkeypatch.setenv("GENICAM_GENTL64_PATH", os.pathsep.join(entries))

    def install_producers(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return [path.name for path in search.select_producers(Camera())]

    return install_producers


def test_missing_driver_error_has_an_install_hint(install):
    with expect_error(ErrorCode.DEPENDENCY_MISSING, "IC4 GenTL Driver"):
        install()


def test_vendor_driver_is_first_and_network_driver_is_excluded(install):
    selected = install("a/GevTL.cti", "a/OtherU3V.cti", "b/bin/ic4-gentl-u3v_x64.cti")
    assert selected == ["ic4-gentl-u3v_x64.cti", "OtherU3V.cti"]


def test_the_vendors_driver_is_found_off_the_search_path(install):
    assert install(f"{VENDOR_DIRECTORY}/ic4-gentl-u3v_x64.cti") == ["ic4-gentl-u3v_x64.cti"]


def test_third_party_driver_is_selected_only_if_it_is_the_only_one(install):
    assert install("a/Maker.cti") == ["Maker.cti"]
    with expect_error(ErrorCode.DEVICE_AMBIGUOUS, "Rival.cti"):
        install("b/Rival.cti")


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing.cti", "not an existing .cti file"), ("text.cti", "cannot be loaded")],
)
def test_a_wrong_driver_file_is_named(tmp_path, name, message):
    (tmp_path / "text.cti").write_text("not a library")
    with pytest.raises(DeviceError, match=f"{name} (is )?{message}"):
        open_camera(Rig(camera=Camera(producer=str(tmp_path / name))))
