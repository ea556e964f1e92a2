"""One module per command. Each imports its workflow only when it runs, so --help is fast."""

import atexit
import gc
import io
import sys

from fpmscope.errors import Cancelled, FpmError
from fpmscope.workflows.error_conversion import convert_error

EXIT_INTERRUPTED = 130  # as shells report Ctrl-C


def main() -> None:
    # Garbage collection over torch's objects would slow its import by a third, and the exit too.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from typer.main import get_group

    from fpmscope.cli.app import app
    from fpmscope.cli.console import print_error
    from fpmscope.cli.error_hints import format_error

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # redirected Windows output is not Unicode
    try:
        app(prog_name="fpmscope")
    except Cancelled as error:
        print_error(str(error))
        sys.exit(EXIT_INTERRUPTED)
    except (FpmError, OSError, MemoryError) as error:
        command = get_group(app).commands.get("".join(sys.argv[1:2]))
        print_error(f"Error: {format_error(convert_error(error), command)}")
        sys.exit(1)
