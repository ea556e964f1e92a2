"""Save a verified rig with its report, and back up the files that they replace."""

import datetime
import shutil
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fpmscope.calibration.step_result import StepResult, update_calibration
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.files import replace_file_atomically
from fpmscope.rig import Rig, save_rig


@dataclass(frozen=True)
class SavedProfile:
    rig: Rig
    path: Path
    report: Path
    previous: Path | None  # the backup of the file that was at `path`


def check_destination(path: Path) -> None:
    """Call this before the steps, so that a bad `path` loses no measurement."""
    if path.is_dir() or path.suffix.lower() != ".toml":
        message = f"{path} is not a rig file name such as rig.toml."
        raise CalibrationError(message, ErrorCode.INVALID_OUTPUT_PATH, path=path)
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        message = f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        raise CalibrationError(message, ErrorCode.WRITE_FAILED, path=path) from error


def save_profile(
    rig: Rig, results: dict[str, StepResult], simulated: bool, path: Path
) -> SavedProfile:
    from fpmscope.calibration.report import save_report  # matplotlib is slow to load

    if "verify" not in results or results["verify"].rig != rig:
        raise CalibrationError("Run the verify step before saving the rig.", ErrorCode.NOT_VERIFIED)
    check_destination(path)
    now = datetime.datetime.now().astimezone().replace(microsecond=0)
    rig = update_calibration(rig, date=now, simulated=simulated)
    report = get_report_path(path)
    try:
        with replace_file_atomically(report) as temporary_path:
            save_report(rig, results, temporary_path)
            previous = _create_backup(path)
            save_rig(rig, path)
    except OSError as error:
        message = f"Cannot write {error.filename or path}: {error.strerror}. Is it open elsewhere?"
        raise CalibrationError(message, ErrorCode.WRITE_FAILED, path=path) from error
    return SavedProfile(rig, path, report, previous)


def get_report_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}-report.pdf")


def _create_backup(path: Path) -> Path | None:
    """Copy a rig file and its report to names with the file's modification time."""
    if not path.exists():
        return None
    stem = f"{path.stem}-{datetime.datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d-%H%M}"
    names = (path.with_stem(f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    backup_path = next(name for name in names if not name.exists())
    shutil.copy2(path, backup_path)
    if get_report_path(path).exists():
        shutil.copy2(get_report_path(path), get_report_path(backup_path))
    return backup_path
