"""Simulated producers, injected features and rigs for the device tests."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from fpmscope.devices.gentl.library import core
from fpmscope.errors import FpmError
from fpmscope.rig import Board, Rig
from fpmscope.rig.link import LinkSettings

PRODUCERS = {
    "viky": (Path(find_spec("genicam").origin).with_name("viky.cti"), "0"),
    "TLSimu": (Path(__file__).parents[2] / "build/stand-ins/TLSimu.cti", "SN_InterfaceA_0"),
}
"""Each simulated GenTL producer's file, and the serial number of a monochrome camera in it."""


def expect_error(code, match=None):
    """`match` is for the values that the message must contain."""
    return pytest.raises(FpmError, match=match, check=lambda error: error.code == code)


def require_dependency(is_installed, name):
    """Skip if a simulator is missing, but fail in continuous integration."""
    if not is_installed:
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip(f"{name} is not installed; run .ci/stand-ins")


def get_producer_settings(name):
    """The keys under [camera] that choose this producer's camera."""
    path, serial_number = PRODUCERS[name]
    require_dependency(path.is_file(), f"The {name} producer")
    return {"producer": str(path), "serial_number": serial_number}


def build_node_xml(kind, name, value, locked=False, **limits):
    """The XML of a feature that only holds a value."""
    access = "<ImposedAccessMode>RO</ImposedAccessMode>" * locked
    if kind == "Enumeration":  # its value is a list, and the first entry is selected
        entries = "".join(
            f'<EnumEntry Name="{entry}"><Value>{index}</Value></EnumEntry>'
            for index, entry in enumerate(value)
        )
        return f'<{kind} Name="{name}">{access}{entries}<Value>0</Value></{kind}>'
    bounds = "".join(f"<{key}>{bound}</{key}>" for key, bound in limits.items())
    return f'<{kind} Name="{name}">{access}<Value>{value}</Value>{bounds}</{kind}>'


EXTRA_FEATURES = [
    build_node_xml("Float", "ExposureTime", 33333, Min=20, Max=30_000_000, Inc=1),
    build_node_xml("Float", "Gain", 12, Min=0, Max=48, Inc=0.1),
    build_node_xml("Float", "Gamma", 2.2, Min=0.01, Max=5),
    build_node_xml("Float", "AcquisitionFrameRate", 1, Min=1, Max=35),
    build_node_xml("Integer", "OffsetX", 16, Min=0, Max=4088, Inc=4),
    build_node_xml("Integer", "OffsetY", 0, Min=0, Max=4088, Inc=2),
    build_node_xml("Integer", "Sharpness", 3, Min=0, Max=14),
    build_node_xml("Boolean", "ToneMappingEnable", 1),
    build_node_xml("Enumeration", "ExposureAuto", ["Continuous", "Off"]),
    build_node_xml("Enumeration", "GainAuto", ["Continuous", "Off"]),
    build_node_xml("Enumeration", "TriggerSource", ["Software", "Line1"]),
]
"""Features of a DMK 33UX264 that TLSimu lacks, with values that a viewer might set."""


def inject_features(monkeypatch, nodes=EXTRA_FEATURES):
    """Give TLSimu more features. The SDK checks their ranges and locks; pixels ignore them."""
    retrieve = core.Module._retrieve_file_path

    def retrieve_patched_xml(**arguments):
        temporary, path = retrieve(**arguments)
        if path and "AcquisitionStart" in (xml := Path(path).read_text()):
            for node_xml in nodes:
                kind, name = re.match(r'<(\w+) Name="(\w+)"', node_xml).groups()
                xml = re.sub(rf'<{kind} Name="{name}".*?</{kind}>', "", xml, flags=re.DOTALL)
                xml = xml.replace("</RegisterDescription>", f"{node_xml}</RegisterDescription>")
            Path(path).write_text(xml)
        return temporary, path

    monkeypatch.setattr(core.Module, "_retrieve_file_path", staticmethod(retrieve_patched_xml))


def create_serial_rig(port, board=None, **link):
    """A rig with minimal timeouts: an emulated board replies immediately or never."""
    defaults = {"settle_ms": 0, "reply_timeout_s": 0.01, "startup_s": 0}
    return Rig(board=board or Board(), link=LinkSettings(port=port, **defaults | link))


class ManualClock:
    """A clock that a test advances by setting `now_s`."""

    def __init__(self):
        self.now_s = 0.0

    def __call__(self):
        return self.now_s
