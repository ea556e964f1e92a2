"""Console output, progress display and signal handling for all commands."""

import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import ProgressCallback

LOG_INTERVAL_S = 10
VERDICT_STYLES = {"good": "green", "doubtful": "bold yellow", "failed": "bold red"}

# Names and notes are user input, so markup is disabled. Soft wrapping keeps paths on one line.
_stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_CONTROL_CHARACTERS = dict.fromkeys([*range(10), *range(11, 32), *range(127, 160)], " ")


def print_message(text: str = "", style: str | None = None) -> None:
    # On a terminal, only the progress bar's own console can print without tearing the bar.
    console = _stderr if sys.stdout.isatty() and sys.stderr.isatty() else _stdout
    console.print(text.translate(_CONTROL_CHARACTERS), style=style)


def print_error(text: str, style: str = "bold red") -> None:
    _stderr.print(text.translate(_CONTROL_CHARACTERS), style=style)


def print_warning(text: str) -> None:
    print_error(f"Warning: {text}", "bold yellow")


def print_summary(summary: Mapping[str, object]) -> None:
    """Print aligned rows, without those whose value is empty."""
    summary = {name: value for name, value in summary.items() if value}
    width = max(map(len, summary)) + 2
    for name, value in summary.items():
        print_message(name.ljust(width) + str(value).replace("\n", "\n" + " " * width))


def print_verdict(verdict: Mapping[str, Any]) -> None:
    if (status := verdict["status"]) == "failed":
        print_message("FAILED: DO NOT USE THIS IMAGE.", "bold white on red")
    print_message(f"Verdict: {status}. {verdict['summary']}", VERDICT_STYLES[status])
    for line in verdict["advice"]:
        print_message(f"  - {line}")


@contextmanager
def monitor_job() -> Iterator[tuple[ProgressCallback, CancelToken]]:
    """A progress bar, and a token that Ctrl-C and SIGTERM cancel. A second signal aborts."""
    cancel = CancelToken()
    cancel_requested = False

    def handle_signal(number: int, frame: object) -> None:
        nonlocal cancel_requested
        if cancel_requested:
            raise KeyboardInterrupt
        cancel_requested = True
        # The handler may have interrupted code that holds the token's lock.
        threading.Thread(target=cancel.cancel).start()

    names = {"SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"}
    previous_handlers = {s: signal.getsignal(s) for s in signal.Signals if s.name in names}
    for number, handler in previous_handlers.items():
        if (number.name, handler) != ("SIGHUP", signal.SIG_IGN):  # as under nohup
            signal.signal(number, handle_signal)
    try:
        with _show_progress_bar() if _stderr.is_terminal else _log_progress() as progress:
            yield progress, cancel
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def _show_progress_bar() -> Iterator[ProgressCallback]:
    from rich import progress as rich

    with rich.Progress(
        rich.SpinnerColumn("line"),
        rich.BarColumn(30),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(compact=True),
        rich.TextColumn("left  {task.description}", markup=False),
        console=_stderr,
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("Starting", total=1.0)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)


@contextmanager
def _log_progress() -> Iterator[ProgressCallback]:
    """One plain line per LOG_INTERVAL_S, for output that is redirected to a file."""
    start = last = time.monotonic()

    def report_progress(stage: str, fraction: float) -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= LOG_INTERVAL_S and fraction > 0:
            last = now
            remaining = timedelta(seconds=round((now - start) * (1 - fraction) / fraction))
            print_error(f"{fraction:4.0%}  {remaining} left  {stage}", style="none")

    yield report_progress
