"""A rig as a TOML file, and as the plain table that a capture embeds."""

import tomllib
from collections.abc import Mapping
from errno import ENOENT
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fpmscope.errors import ErrorCode, RigError
from fpmscope.files import replace_file_atomically
from fpmscope.rig.model import Rig
from fpmscope.rig.validation import create_rig_error, validate_arguments

VERSION = 2  # only adds keys; version 1 is a subset
MAX_BYTES = 20_000_000  # a calibrated 128 x 128 board takes about 1 MB


@validate_arguments
def load_rig(path: str | Path) -> Rig:
    """Read a rig file. Omitted keys default to the papers' rig."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            message = f"{path} is too large to be a rig file, which is a short TOML text."
            raise RigError(message, ErrorCode.WRONG_FILE_TYPE, path=path)
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        code = ErrorCode.FILE_NOT_FOUND if error.errno == ENOENT else ErrorCode.FILE_UNREADABLE
        message = f"Cannot read the rig file {path}: {error.strerror}."
        raise RigError(message, code, path=path) from error
    except UnicodeDecodeError as error:
        raise RigError(f"{path} is not UTF-8 text. Save it as UTF-8.", path=path) from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RigError(
            f"{path} is not valid TOML: {error}. Lines look like `pitch_mm = 4.0`: decimals have "
            "a point, text is in quotes, and a Windows path is in 'single quotes'.",
            path=path,
        ) from error
    if not table:
        raise RigError(f"{path} is empty. Add the rig's keys, or choose another file.", path=path)
    return parse_rig(table, str(path))


@validate_arguments
def save_rig(rig: Rig, path: str | Path) -> None:
    """Write every key, so that the file means the same whatever the defaults become."""
    import tomlkit

    text = tomlkit.dumps(serialise_rig(rig))
    try:
        with replace_file_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    except OSError as error:
        message = f"Cannot write the rig file {path}: {error.strerror}."
        raise RigError(message, ErrorCode.WRITE_FAILED, path=path) from error


def serialise_rig(rig: Rig) -> dict[str, Any]:
    table = {"version": VERSION, **rig.model_dump(mode="json", exclude_none=True)}
    parse_rig(table, "The rig")  # `model_copy` does not validate, and a stored rig must load
    return table


def parse_rig(table: Mapping[str, Any], source: str) -> Rig:
    """`source` names where the table came from, for messages."""
    keys = dict(table)
    version = keys.pop("version", VERSION)
    if not isinstance(version, int) or version < 1:
        raise RigError(f"{source}: version is that of the file format, and should be {VERSION}.")
    if version > VERSION:
        message = f"{source} has rig format {version}, above the supported {VERSION}."
        raise RigError(f"{message} Update fpmscope.", ErrorCode.FORMAT_TOO_NEW, version=version)
    try:
        return Rig.model_validate(keys)
    except ValidationError as error:
        raise create_rig_error(error, Rig, source) from error
