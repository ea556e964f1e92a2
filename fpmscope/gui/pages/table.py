"""The pages by title. Each row gets a tab, a View menu entry and a Ctrl+number shortcut."""

from fpmscope.gui.pages import (
    acquire,
    browse,
    cells,
    live,
    microscope,
    page,
    reconstruct,
    scan,
    view,
)

PAGES: dict[str, type[page.Page]] = {
    "Microscope": microscope.MicroscopePage,
    "Live": live.LivePage,
    "Acquire": acquire.AcquirePage,
    "Reconstruct": reconstruct.ReconstructPage,
    "View": view.ViewPage,
    "Browse": browse.BrowsePage,
    "Scan": scan.ScanPage,
    "Cells": cells.CellsPage,
}
