"""Stitch a sequence of results."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import Progress, StageCode, create_emitter
from fpmscope.data.result import Result
from fpmscope.errors import ArgumentError, DataError, ErrorCode
from fpmscope.optics.geometry import Floats
from fpmscope.rig.validation import validate_arguments
from fpmscope.stitching.fields import ScanField
from fpmscope.stitching.mosaic import MosaicJob, write_mosaic
from fpmscope.store.metadata import make_output_path_error


@validate_arguments
def stitch(
    results: Sequence[Result],
    positions_um: Any = None,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> Result:
    """Join overlapping fields into one result; in memory, or in the OME-Zarr store `output`.

    `positions_um` is (N, 2): each field's nominal (x, y) along the image's axes. By default it is
    each result's `offset_xy_um`. `overwrite` allows `output` to be another result.
    """
    progress = create_emitter(progress)
    _check_results(results, output)
    positions = _resolve_positions(results, positions_um)
    fields = [ScanField.from_result(r, i, tuple(positions[i])) for i, r in enumerate(results)]
    identity = hashlib.sha256(repr([result.capture_id for result in results]).encode()).hexdigest()
    template = results[len(results) // 2]
    job = MosaicJob(fields, template, identity, progress, cancel or CancelToken())
    mosaic = write_mosaic(job, output, overwrite)
    progress.report_progress(StageCode.DONE, 1)
    return mosaic


def _check_results(results: Sequence[Result], output: str | Path | None) -> None:
    if not results:
        raise ArgumentError("results is empty. Give at least one result.", parameter="results")
    if output is not None and Path(output).resolve() in (result.path for result in results):
        raise make_output_path_error(f"{output} is one of the inputs. Choose another name.", output)
    for name, values in {
        "colours": {", ".join(result.colours) for result in results},
        "pixel sizes": {f"{result.pixel_um:.5g} µm" for result in results},
        "unwrap settings": {str(bool(result.parameters.get("unwrap"))) for result in results},
    }.items():
        if len(values) > 1:
            listed = "; ".join(sorted(values))
            message = f"The results have different {name} ({listed}), so they cannot be stitched."
            raise DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameter="results")


def _resolve_positions(results: Sequence[Result], positions_um: Any) -> Floats:
    message = f"positions_um must be {len(results)} finite (x, y) pairs, one for each result."
    if positions_um is None:
        positions_um = [result.offset_xy_um for result in results]
        if len(set(positions_um)) < len(results):
            message = f"Some results have the same stage position, or none. {message}"
            raise ArgumentError(message, parameter="positions_um")
    try:
        positions = np.array(positions_um, float)
    except (TypeError, ValueError) as error:
        raise ArgumentError(message, parameter="positions_um") from error
    if positions.shape != (len(results), 2) or not np.isfinite(positions).all():
        raise ArgumentError(message, parameter="positions_um")
    return positions
