"""The flag or command that corrects a library error, whose message names Python parameters."""

from typing import TYPE_CHECKING, Any

from fpmscope.errors import ErrorCode, FpmError

if TYPE_CHECKING:
    from fpmscope.importing.validation import ImportIssue

IMPLIED_PARAMETERS = {
    ErrorCode.OUTPUT_EXISTS: "overwrite",
    ErrorCode.RIG_REQUIRED: "rig",
    ErrorCode.OUT_OF_MEMORY: "region",
    ErrorCode.COMPUTE_UNAVAILABLE: "device",
    ErrorCode.TRAINING_DIVERGED: "learning_rate",
}
OPTION_NAMES = {"colours": "colour", "hdr_brackets": "hdr"}  # where they differ from the library's
_RESUME_HINT = "To finish an incomplete capture: fpmscope acquire --resume -o {path}"
_DOCTOR_HINT = "To check the devices: fpmscope doctor"
COMMAND_HINTS = {
    ErrorCode.CAPTURE_EXISTS: _RESUME_HINT,
    ErrorCode.CAPTURE_INCOMPLETE: _RESUME_HINT,
    ErrorCode.DEVICE_NOT_FOUND: _DOCTOR_HINT,
    ErrorCode.NO_LIGHT: _DOCTOR_HINT,
    ErrorCode.WRONG_FILE_TYPE: "To convert another program's frames to a capture: fpmscope import",
    ErrorCode.INVALID_WEIGHTS: "`fpmscope train` writes weights.safetensors.",
    ErrorCode.TRAINING_RUN_EXISTS: "To resume a run: fpmscope train --resume -o {path}",
    ErrorCode.TRAINING_RUN_MISSING: "To start a new run, omit --resume.",
}


def format_error(error: "FpmError | ImportIssue", command: Any) -> str:
    """The message and its hints. Only options of the Typer `command` that ran are named."""
    lines, values = [str(error)], error.values
    options = {p.name: p for p in getattr(command, "params", ()) if p.param_type_name == "option"}
    implied_name = IMPLIED_PARAMETERS.get(error.code)
    names = filter(None, (values.get("parameter"), *values.get("parameters", ()), implied_name))
    if flags := [
        _format_option(option, None if index else values.get("suggestion"))
        for index, name in enumerate(dict.fromkeys(names))
        if (option := options.get(name) or options.get(OPTION_NAMES.get(name)))
    ]:
        lines.append(f"On the command line: {', '.join(flags)}")
    if hint := COMMAND_HINTS.get(error.code):
        lines.append(hint.format(path=values.get("path", "PATH")))
    return "\n".join(lines)


def _format_option(option: Any, suggestion: object) -> str:
    flag: str = option.opts[0]
    if suggestion is None:
        return " / ".join([flag, *option.secondary_opts])
    if not option.is_flag:
        return f"{flag} {suggestion}"
    return flag if suggestion else next(iter(option.secondary_opts), f"omit {flag}")
