"""Replace several files and directories of a store, all or none, using an undo journal.

The journal maps each entry to whether it existed. While it is on disk, the store is inconsistent
and the old entries are in the undo directory. Deleting it commits the transaction.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fpmscope import files
from fpmscope.errors import StoreError
from fpmscope.store.lock import acquire_lock
from fpmscope.store.metadata import make_corruption_error, read_json, translate_read_errors

WORK = ".work"
UNDO = Path(WORK, "undo")
JOURNAL = UNDO / "journal.json"


@contextmanager
def lock_store(store: Path) -> Iterator[None]:
    """Exclude other transactions, and roll back one that was interrupted."""
    lock = acquire_lock(store / WORK / "store.lock", store, timeout_s=60)
    try:
        with files.translate_write_errors(store):
            _restore_entries(store)
            yield
    finally:
        lock.release()


def recover_store(store: Path) -> None:
    """Wait for a running transaction, or roll back an interrupted one. Otherwise writes nothing."""
    if (store / JOURNAL).exists():
        with lock_store(store):
            pass


def replace_entries(store: Path, draft: Path, entries: Sequence[Path]) -> None:
    """Move the relative paths `entries` from `draft` to `store`; delete those that `draft` lacks.

    The caller holds `lock_store`. The first entry is the first removed and the last added.
    """
    journal = {entry.as_posix(): (store / entry).exists() for entry in entries}
    _remove_directory(store / UNDO)
    (store / UNDO).mkdir()
    for index, entry in enumerate(entries):
        if entry.name == "zarr.json":  # never absent, so that the store stays recognisable
            shutil.copyfile(store / entry, store / UNDO / str(index))
    try:
        with files.replace_file_atomically(store / JOURNAL) as journal_draft:
            journal_draft.write_text(json.dumps(journal))
            # Old data is at risk in a power failure until the new files are on disk.
            if any(existed for name, existed in journal.items() if name != "zarr.json"):
                paths = [*draft.rglob("*"), *(store / UNDO).glob("[0-9]*"), journal_draft]
                for path in filter(Path.is_file, paths):
                    files.sync_file(path)
        for index, entry in enumerate(entries):
            if (store / entry).exists() and entry.name != "zarr.json":
                files.replace_path(store / entry, store / UNDO / str(index))
        for entry in reversed(entries):
            if (draft / entry).exists():
                files.replace_path(draft / entry, store / entry)
        files.retry_permission_error((store / JOURNAL).unlink)()
    finally:
        with suppress(OSError, StoreError):  # the next reader or writer tries again
            _restore_entries(store)


def _restore_entries(store: Path) -> None:
    """Idempotent, because it can be interrupted too."""
    if (store / JOURNAL).exists():
        with translate_read_errors(store, JOURNAL.as_posix()):
            journal = list(read_json(store / JOURNAL).items())
            for name in (UNDO, *(name for name, _ in journal)):
                if store.resolve() not in (store / name).resolve().parents:
                    raise make_corruption_error(store, f"journal entry {name} is outside the store")
        for index, (name, existed) in reversed(list(enumerate(journal))):
            target, backup = store / name, store / UNDO / str(index)
            if backup.exists():
                _remove_directory(target)
                files.replace_path(backup, target)
            elif not existed:
                _remove_directory(target)
                target.unlink(missing_ok=True)
        files.retry_permission_error((store / JOURNAL).unlink)()
    shutil.rmtree(store / UNDO, ignore_errors=True)


@files.retry_permission_error
def _remove_directory(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
