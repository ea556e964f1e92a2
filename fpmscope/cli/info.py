"""fpmscope info"""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from rich.filesize import decimal
from typer import Argument, echo

from fpmscope.cli.console import print_message, print_summary, print_verdict
from fpmscope.cli.options import JsonOption

METRICS = "resolution {resolution_um:.2f} µm, defocus {defocus_um:+.1f} µm, residual {residual:.1%}"


def run_info_command(
    path: Annotated[Path, Argument(help="A capture, a result or a rig file.")],
    as_json: JsonOption = False,
) -> None:
    """Describe a capture, a result or a rig, also while it is being written."""
    from pydantic_core import to_jsonable_python

    from fpmscope.store.summary import summarise_path

    summary = summarise_path(path)
    if as_json:
        echo(json.dumps(to_jsonable_python(summary, inf_nan_mode="null"), indent=2))
    else:
        printers = {"capture": _print_capture, "result": _print_result, "rig": _print_rig}
        printers[summary["kind"]](summary)


def _print_rig(summary: dict[str, Any]) -> None:
    lines = {"Rig": summary["path"], "Name": summary["name"]}
    lines["Calibrated"] = "yes" if summary["calibrated"] else "no"
    _print_with_design(lines, summary)


def _print_capture(summary: dict[str, Any]) -> None:
    (height, width), (min_leds, max_leds) = summary["shape"], summary["leds_per_frame"]
    state = "complete" if summary["complete"] else "INCOMPLETE"
    led_counts = f"{min_leds} to {max_leds}" if min_leds < max_leds else max_leds
    illumination = f", {summary['illumination']}" if summary["illumination"] else ""
    lines = {
        "Capture": summary["path"] + (" (SIMULATED)" if summary["simulated"] else ""),
        "Name": summary["name"],
        "Notes": summary["notes"],
        "Created": summary["created"].replace("T", " "),
        "Frames": f"{summary['frames_stored']} of {summary['frames_planned']} stored, {state}",
        "Dark frames": str(summary["dark_frames"] or ""),
        "Patterns": f"{led_counts} LEDs per frame{illumination}" if max_leds > 1 else "",
        **_summarise_series(summary, summary["time_points"]),
        "Size": f"{width} x {height} {summary['dtype']}, {decimal(summary['bytes'])} on disk",
    }
    if summary["exposure_ms"]:
        shortest, longest = summary["exposure_ms"]
        is_constant = shortest == longest
        lines["Exposure"] = "constant" if is_constant else f"{shortest:.4g} to {longest:.4g} ms"
    _print_with_design(lines, summary)


def _print_with_design(lines: dict[str, str], summary: dict[str, Any]) -> None:
    lines["Optics"] = f"NA {summary['na']:g}, {summary['pixel_um']:.4g} µm per pixel at the sample"
    for design in summary["design"]:
        lines[design["colour"].title()] = (
            f"{design['wavelength_um'] * 1000:.0f} nm, {design['leds']} LEDs "
            f"({design['bright_field_leds']} in bright field), overlap {design['overlap']:.0%}, "
            f"sampling {design['sampling']:.2f}\nsynthetic NA {design['synthetic_na']:.2f}, "
            f"resolution {design['resolution_um']:.2f} µm "
            f"(one frame: {design['raw_resolution_um']:.2f} µm)"
        )
    print_summary(lines)
    for key, label, style in ("problems", "Infeasible", "bold red"), ("cautions", "Note", "yellow"):
        for text in dict.fromkeys(text for design in summary["design"] for text in design[key]):
            print_message(f"{label}: {text}", style)


def _print_result(summary: dict[str, Any]) -> None:
    if not summary["complete"]:
        print_message(f"{summary['path']} is an UNFINISHED result: in progress, or interrupted.")
        return
    report, (height, width) = summary["report"], summary["shape"]
    lines = {
        "Result": summary["path"] + (" (SIMULATED)" if report["simulated"] else ""),
        "Capture": report["capture"] or "from arrays",
        "Method": f"{report['method']}, {report['seconds']:.1f} s",
        "Size": f"{width} x {height} at {summary['pixel_um']:.4g} µm, "
        f"{decimal(summary['bytes'])} on disk",
        "Layers": ", ".join(summary["layers"]),
        **_summarise_series(summary, len(summary["time_points_finished"])),
    }
    if (fields := summary["fields_finished"]) != [(0, 0)]:
        counts = ", ".join(f"{n} {status}" for status, n in Counter(summary["verdicts"]).items())
        time, position = fields[0]
        lines["Verdicts"] = f"{counts}; below is time point {time + 1}, position {position + 1}"
    if summary["positions"] > 1:
        finished_count = len({position for _, position in fields})
        lines["Positions"] = f"{finished_count} of {summary['positions']} reconstructed"
    print_summary(lines | summarise_colours(report["colours"]))
    print_verdict(report["verdict"])


def _summarise_series(summary: dict[str, Any], time_point_count: int) -> dict[str, str]:
    counts = {"Time points": time_point_count, "Positions": summary["positions"]}
    interval = f"{summary['interval_s']:g} s" if summary["interval_s"] else ""
    return {key: str(count) for key, count in counts.items() if count > 1} | {"Interval": interval}


def summarise_colours(colours: Iterable[dict[str, Any]]) -> dict[str, str]:
    return {entry["colour"].title(): METRICS.format(**entry) for entry in colours}
