"""Keep the operating system from suspending an idle computer."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def suppress_system_sleep() -> Iterator[None]:
    """A failure, such as a missing D-Bus session, is logged and does not stop the capture."""
    from wakepy import keep

    inhibitor = ExitStack()
    if not inhibitor.enter_context(keep.running(on_fail="pass")).active:
        logging.getLogger(__name__).warning("System sleep cannot be inhibited. Disable it.")
    try:
        yield
    finally:
        with suppress(RuntimeError):  # the desktop session has ended, and its inhibitor with it
            inhibitor.close()
