"""Write an analysis to a directory: tables, growth curves, labels and movies."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from fpmscope.analysis import table_files
from fpmscope.analysis.growth_plot import save_growth_plot
from fpmscope.analysis.movie import save_movie
from fpmscope.analysis.table import CellTable
from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.files import open_draft, replace_path, translate_write_errors
from fpmscope.store import metadata

MovieFormat = Literal["mp4", "gif"]
STORE_NAME = "cells.ome.zarr"
FILE_NAMES = ("cells.csv", "tracks.csv", "fields.csv", "cells.xlsx", "growth.png", STORE_NAME)


def check_outputs(directory: Path, movies: Sequence[MovieFormat], overwrite: bool) -> None:
    metadata.check_utf8_path(directory.resolve())
    metadata.check_outside_store(directory / STORE_NAME)
    if directory.is_file() or metadata.detect_store_kind(directory / STORE_NAME):
        reason = "is a file" if directory.is_file() else f"has a capture or result {STORE_NAME}"
        message = f"{directory} {reason}, which is never overwritten. Choose another directory."
        raise metadata.make_output_path_error(message, directory)
    for name in (*FILE_NAMES, *(f"cells.{suffix}" for suffix in movies)):
        if (path := directory / name).exists() and not overwrite:
            message = f"{path} already exists. Choose another directory, or set overwrite."
            raise StoreError(message, ErrorCode.OUTPUT_EXISTS, parameter="overwrite", path=path)


def save_outputs(
    table: CellTable,
    directory: Path,
    movies: Sequence[MovieFormat],
    overwrite: bool,
    progress: EventEmitter,
    cancel: CancelToken,
) -> CellTable:
    """No file is replaced until all are written. Returns `table` with its images in `directory`."""
    images = table.images
    assert images is not None
    check_outputs(directory, movies, overwrite)
    tables = {"cells": table.columns, "tracks": table.tracks, "fields": table.fields}
    writers: dict[str, Callable[[Path], object]] = {
        **{f"{name}.csv": partial(table_files.save_csv, tables[name]) for name in tables},
        "cells.xlsx": partial(table_files.save_workbook, tables, table.parameters, cancel),
        "growth.png": partial(save_growth_plot, table),
        **{f"cells.{suffix}": partial(save_movie, table, cancel) for suffix in movies},
        STORE_NAME: partial(shutil.copytree, images.path),
    }
    with translate_write_errors(directory), open_draft(directory) as draft:
        for index, (name, write_file) in enumerate(writers.items()):
            cancel.check()
            progress.report_progress(StageCode.WRITING, index / len(writers), name=name)
            write_file(draft / name)
        for name in writers:
            if name == STORE_NAME and (directory / name).exists():
                replace_path(directory / name, draft / "replaced")
            replace_path(draft / name, directory / name)
    return replace(table, images=replace(images, path=directory.resolve() / STORE_NAME))
