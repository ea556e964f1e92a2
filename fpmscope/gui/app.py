"""The window's entry point, with a clean shutdown on every exit path."""

import gc
import signal
import sys
from pathlib import Path

from PyQt6.QtCore import QTimer
from PyQt6.QtGui import QIcon
from PyQt6.QtWidgets import QApplication

from fpmscope.gui import theme
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.window import MainWindow

SIGNAL_POLL_MS = 200
SWITCH_INTERVAL_S = 0.0005


def run_application(rig_path: Path | None, mock: bool) -> int:
    application = create_application()
    window = MainWindow(Preferences())

    def report_unhandled_error(error_type: object, error: BaseException, traceback: object) -> None:
        # PyQt's default is to abort, possibly during a capture and with the LEDs on.
        if isinstance(error, Exception):
            window.session.report_error(error)

    sys.excepthook = report_unhandled_error
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if signal_number := getattr(signal, name, None):
            signal.signal(signal_number, lambda *_: QTimer.singleShot(0, application.exit))
    signal_timer = QTimer()  # Python runs signal handlers only while it executes bytecode
    signal_timer.timeout.connect(lambda: None)
    signal_timer.start(SIGNAL_POLL_MS)

    window.show()
    application.processEvents()
    QTimer.singleShot(0, lambda: window.start_session(rig_path, mock))
    try:
        return application.exec()
    finally:
        window.release_resources()


def create_application() -> QApplication:
    # A repaint reacquires the GIL hundreds of times. At the default switch interval of 5 ms,
    # one busy thread would stall every repaint.
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()  # exclude imported modules from full collections, which pause all threads
    application = QApplication(sys.argv[:1])
    application.setApplicationName("fpmscope")
    application.setWindowIcon(QIcon(str(theme.ICON_DIRECTORY / "app.svg")))
    return application
