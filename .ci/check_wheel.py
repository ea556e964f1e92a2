"""Run beside an installed wheel, away from the checkout: the demo, the weights and the window."""

import subprocess
import sys
from pathlib import Path

import fpmscope
from fpmscope.gui.app import create_application
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.window import MainWindow

if __name__ == "__main__":
    here = Path.cwd()
    assert Path(fpmscope.__file__).is_relative_to(here), "the checkout was imported, not the wheel"
    subprocess.run([sys.executable, "-m", "fpmscope", "demo", "-o", "out"], check=True)
    result = fpmscope.open_result("out/result.ome.zarr")
    assert result.report.method == "full" and result.verdict.status == "good", result.verdict

    application = create_application()
    window = MainWindow(Preferences(here, here))
    window.show()
    application.processEvents()
    assert window.isVisible() and not application.windowIcon().pixmap(32).isNull()
    window.release_resources()
