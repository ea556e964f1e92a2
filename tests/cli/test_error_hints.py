import pytest
from typer.main import get_group

from fpmscope.cli.app import app
from fpmscope.cli.error_hints import format_error
from fpmscope.errors import ErrorCode, FpmError

COMMANDS = get_group(app).commands


@pytest.mark.parametrize(
    ("command", "values", "expected"),
    [
        ("import", {"parameter": "order", "suggestion": "snake"}, "--order snake"),
        ("import", {"parameters": ("order", "leds")}, "--order, --leds"),
        (
            "import",
            {"parameters": ("order", "check"), "suggestion": "spiral"},
            "--order spiral, --check / --no-check",
        ),
        ("import", {"parameter": "amplitude", "suggestion": False}, "--intensity"),
        ("import", {"parameter": "time_lapse", "suggestion": True}, "--time-lapse"),
        ("import", {"parameter": "time_lapse", "suggestion": False}, "omit --time-lapse"),
        ("import", {"parameter": "colours"}, "--colour"),
        ("acquire", {"parameter": "colours"}, "--colours"),
        ("export", {"parameter": "time", "suggestion": 0}, "--time 0"),
        ("export", {"code": ErrorCode.OUTPUT_EXISTS, "parameter": "overwrite"}, "--overwrite"),
        ("reconstruct", {"code": ErrorCode.OUT_OF_MEMORY}, "--region"),
    ],
)
def test_parameters_become_the_commands_flags(command, values, expected):
    text = format_error(FpmError("Message.", **values), COMMANDS[command])
    assert text == f"Message.\nOn the command line: {expected}"


@pytest.mark.parametrize("command", [COMMANDS["demo"], COMMANDS["info"], None])
def test_a_flag_that_the_command_lacks_is_not_named(command):
    error = FpmError("Message.", ErrorCode.OUTPUT_EXISTS, parameter="path")
    assert format_error(error, command) == "Message."


def test_a_command_hint_contains_the_path_verbatim():
    error = FpmError("Message.", ErrorCode.CAPTURE_INCOMPLETE, path="{a}.zarr")
    assert format_error(error, COMMANDS["export"]).endswith("acquire --resume -o {a}.zarr")
