"""Save a capture or a result for other programs. The file's suffix chooses the format."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import Progress, StageCode, create_emitter
from fpmscope.data.report import Layer
from fpmscope.errors import DataError, ErrorCode
from fpmscope.files import translate_write_errors
from fpmscope.formats.writers.job import ExportJob
from fpmscope.rig import Colour
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.metadata import StoreKind, check_utf8_path, read_header
from fpmscope.store.versions import FORMAT_VERSIONS


@dataclass(frozen=True)
class ExportFormat:
    name: str
    suffixes: tuple[str, ...]
    kinds: set[StoreKind]
    writer: str = ""  # the module in `writers` with `write_files(job)`, imported on use


RGB_SUFFIXES = (".rgb.tif", ".rgb.tiff", ".rgb.ome.tif", ".rgb.ome.tiff")
TIFF_SUFFIXES = (".ome.tif", ".ome.tiff", ".tif", ".tiff")
TIFF = ExportFormat("OME-TIFF, for Fiji and QuPath", TIFF_SUFFIXES, {*FORMAT_VERSIONS}, "ome_tiff")
PNG = ExportFormat("PNG with a scale bar", (".png",), {"result"}, "png")
REPORT = ExportFormat("One-page report", (".pdf",), {"result"}, "report_page")
ZERNIKE = ExportFormat("Zernike terms", (".csv",), {"result"}, "zernike_csv")
PTYLAB = ExportFormat("PtyLab HDF5", (".hdf5", ".h5"), {"capture"}, "ptylab")
SLIDE = ExportFormat("RGB slide, for QuPath and OpenSlide", RGB_SUFFIXES, {"result"}, "rgb_slide")
FORMATS = (TIFF, SLIDE, PNG, REPORT, ZERNIKE, PTYLAB)


@validate_arguments
def export(
    source: str | Path,
    output: str | Path,
    *,
    layer: Layer | None = None,
    colour: Colour | None = None,
    time: int | None = None,
    position: int | None = None,
    region: str | None = None,
    overwrite: bool = False,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> list[Path]:
    """Returns the files written: one, but one for each colour in PtyLab's format.

    By default TIFF and CSV hold every time point, and the others the first. `position` is required
    if there are several. `region` is WIDTHxHEIGHT, centred, or WIDTHxHEIGHT+LEFT+TOP.
    """
    progress = create_emitter(progress)
    source, output, token = Path(source), Path(output), cancel or CancelToken()
    check_utf8_path(output.name)
    kind = read_header(source)["kind"]
    export_format = _select_format(output, kind)
    for name, value, applies in (
        ("layer", layer, kind == "result" and export_format in (TIFF, PNG)),
        ("colour", colour, export_format in (PNG, PTYLAB)),
        ("region", region, export_format is PTYLAB),
    ):
        if value is not None and not applies:
            message = f"{name} does not apply to a {kind} saved as {output.suffix}."
            raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter=name)

    def emit_progress(fraction: float) -> None:
        token.check()
        progress.report_progress(StageCode.WRITING, fraction, name=output.name)

    job = ExportJob(
        source, kind, output, layer, colour, time, position, region, overwrite, emit_progress
    )
    with translate_write_errors(output), job.drafts:  # no file is replaced until all are written
        import_module(f"fpmscope.formats.writers.{export_format.writer}").write_files(job)
        job.check_outputs()  # another process may have created them meanwhile
    progress.report_progress(StageCode.DONE, 1)
    return job.outputs


def _select_format(output: Path, kind: StoreKind) -> ExportFormat:
    candidates = [entry for entry in FORMATS if kind in entry.kinds]
    for entry in (SLIDE, *candidates):  # its suffixes end in those of TIFF
        if output.name.lower().endswith(entry.suffixes):
            if kind in entry.kinds:
                return entry
            break
    suffixes = "; ".join(f"{entry.suffixes[0]} ({entry.name})" for entry in candidates)
    message = f"A {kind} cannot be saved as {output.name}. Use one of the suffixes {suffixes}."
    raise DataError(message, ErrorCode.INVALID_OUTPUT_PATH, path=output)
