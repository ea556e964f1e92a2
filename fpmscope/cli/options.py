"""Options that several commands have, and their conversion to library arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from fpmscope.rig import Rig

_MOCK_PANEL: dict[str, Any] = {"rich_help_panel": "With --mock"}
_SAMPLES = "tissue, cells, culture, usaf, micrometer or blank."
_REGION_HELP = "A centred region; add +LEFT+TOP for another position."

RigOption = Annotated[Path | None, Option(help="The rig file, in TOML.")]
MockOption = Annotated[bool, Option("--mock", help="Use the simulated microscope.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
RegionOption = Annotated[str | None, Option(metavar="WIDTHxHEIGHT", help=_REGION_HELP)]
SampleOption = Annotated[str | None, Option(help=_SAMPLES, **_MOCK_PANEL)]
SeedOption = Annotated[int | None, Option(help="Seeds the slide and rig errors.", **_MOCK_PANEL)]


def drop_none_values(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def load_rig_with_overrides(path: Path | None, **tables: Mapping[str, object]) -> "Rig":
    """The rig file, or the default rig, with keys of the named tables replaced."""
    from fpmscope.rig import Rig, load_rig
    from fpmscope.rig.file import parse_rig, serialise_rig

    rig = serialise_rig(load_rig(path) if path else Rig())
    return parse_rig(rig | {name: rig[name] | tables[name] for name in tables}, "These options")
