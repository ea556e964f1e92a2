"""Saves or copies the viewer's image as a publication figure, with a preview."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pyqtgraph as pg
from PyQt6.QtCore import QRectF, Qt
from PyQt6.QtGui import QImage, QPixmap
from PyQt6.QtWidgets import QApplication, QFileDialog, QLayout, QPushButton, QWidget

from fpmscope.errors import FpmError
from fpmscope.files import get_store_name
from fpmscope.formats.figure_export import check_figure_path, write_figure
from fpmscope.gui import theme
from fpmscope.gui.dialogs.task_dialog import TaskDialog
from fpmscope.gui.pages.capture_viewer import CaptureViewer
from fpmscope.gui.pages.result_viewer import ResultViewer
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner, Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.gui.widgets.image_view import COLORMAPS, is_same_scale
from fpmscope.rendering import figure
from fpmscope.rendering.figure import FigureLayout, Panel
from fpmscope.rendering.regions import Bounds, Viewport
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.output_paths import make_unique_path

PREVIEW_WIDTH, PREVIEW_HEIGHT = 660, 500
FORMATS = {"PNG": ".png", "TIFF": ".tif", "PDF": ".pdf", "SVG": ".svg"}
VALUE_LABELS = {"rad": "Phase (rad)", "µm": "Depth (µm)", "dB": "Power (dB)", "counts": "Counts"}
MAX_VALUE = 1e9


class FigureDialog(TaskDialog):
    def __init__(
        self, parent: QWidget, session: Session, viewer: CaptureViewer | ResultViewer
    ) -> None:
        super().__init__(parent, "Figure")
        self._session, self._viewer, view = session, viewer, viewer.view
        assert view.image
        self._image = image = view.image
        visible = view.canvas.visible_bounds.clip_to_bounds(image.bounds)
        self._visible = visible if visible.height and visible.width else image.bounds
        self._split_x = None if view.is_side_by_side else float(view.canvas.split_line.value())
        self.preview = ui.make_label("Drawing…", "preview")
        self.preview.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.preview.setFixedSize(PREVIEW_WIDTH, PREVIEW_HEIGHT)
        side = ui.make_column(*self._build_crop_controls(), self._build_form(), None)
        self.build_layout("Save…", self._save_figure, ui.make_row(self.preview, side, spacing=14))
        self._form.setFixedWidth(PREVIEW_WIDTH + 310)
        self.copy = ui.make_button("Copy", "Copy the image to the clipboard", self._copy_figure)
        self.buttons.insertWidget(2, self.copy)
        for button in self.findChildren(QPushButton):  # Enter only commits a field
            button.setAutoDefault(False)
            button.setDefault(False)
        self.renderer = LatestRequestRunner(self, self._show_preview, self.show_error)
        for field in self.findChildren(ui.NumberField):
            field.valueChanged.connect(self._request_preview)
        for box in (self.scale_bar, self.colour_bar, self.labels):
            box.toggled.connect(self._request_preview)
        self.colormap.currentIndexChanged.connect(self._request_preview)
        self.box.sigRegionChangeFinished.connect(self._request_preview)
        self._set_crop(self._visible)

    def _build_crop_controls(self) -> tuple[QWidget, QLayout]:
        image, pen = self._image, pg.mkPen(theme.MARKER_COLOUR, width=2)
        self.canvas = Canvas()
        self.canvas.setFixedHeight(200)
        self.canvas.setToolTip("Drag the box or its corners to crop")
        self.canvas.show_image(replace(image, name=""), self._viewer.view.histogram.limits)
        self.box = pg.ROI((0, 0), pen=pen, handlePen=pen, rotatable=False, invertible=False)
        self.box.maxBounds = QRectF(*image.corner[::-1], *image.size[::-1])
        for x, y in (0, 0), (0, 1), (1, 0), (1, 1):
            self.box.addScaleHandle((x, y), (1 - x, 1 - y))
        self.canvas.view_box.addItem(self.box, ignoreBounds=True)
        self.current = ui.make_button("Current view", "", lambda: self._set_crop(self._visible))
        self.whole = ui.make_button("Whole image", "", lambda: self._set_crop(image.bounds))
        return self.canvas, ui.make_row(self.current, self.whole)

    def _build_form(self) -> QLayout:
        image, tip = self._image, "Of the whole figure. Journal columns are about 89 and 183 mm."
        self.width_mm = ui.NumberField(figure.MIN_WIDTH_MM, figure.MAX_WIDTH_MM, tip, "mm", 1)
        self.width_mm.setValue(FigureLayout.width_mm)
        self.dpi = ui.NumberField(figure.MIN_DPI, figure.MAX_DPI, "Pixels per inch", "DPI", 0, 50)
        self.dpi.setValue(FigureLayout.dpi)
        limits = self._viewer.view.histogram.limits
        step, tip = (limits[1] - limits[0]) / 20, "An end of the display range"
        self.low, self.high = (
            ui.NumberField(-MAX_VALUE, MAX_VALUE, tip, image.value_unit, 4, step) for _ in limits
        )
        self.low.setValue(limits[0])
        self.high.setValue(limits[1])
        names = dict.fromkeys((*COLORMAPS, image.colormap))
        self.colormap = ui.Dropdown("The colour map", {name: name for name in names})
        self.colormap.setValue(image.colormap)
        self.scale_bar = ui.make_check_box("Scale bar", "", bool(image.unit))
        self.colour_bar = ui.make_check_box("Colour bar", "", image.data.ndim == 2)
        self.labels = ui.make_check_box("Captions", "Name each image, as in the viewer", True)
        self.scale_bar.setEnabled(bool(image.unit))
        for widget in (self.colormap, self.colour_bar):
            widget.setEnabled(image.data.ndim == 2)
        self.format = ui.Dropdown("PDF and SVG keep the text editable", FORMATS)
        self.size_label = ui.make_note()
        rows = {
            "Range": ui.make_row(self.low, self.high),
            "Colour map": self.colormap,
            "Show": ui.make_column(self.scale_bar, self.colour_bar, self.labels),
            "Width": ui.make_row(self.width_mm, self.dpi),
            "Format": self.format,
            "": self.size_label,
        }
        return ui.make_form(rows)

    def _set_crop(self, crop: Bounds) -> None:
        self.box.setPos((crop.left, crop.top), finish=False)
        self.box.setSize((crop.width, crop.height), finish=False)
        self._request_preview()

    def _read_layout(self) -> FigureLayout:
        (left, top), (width, height) = self.box.pos(), self.box.size()
        crop, image = Bounds(top, left, height, width), self._image
        if not self.low.value() < self.high.value():
            raise FpmError("The start of the range must be below its end.")
        split = None if self._split_x is None else (self._split_x - left) / max(width, 1e-9)
        return FigureLayout(
            crop,
            self.width_mm.value(),
            int(self.dpi.value()),
            self.scale_bar.isChecked(),
            self.colour_bar.isChecked(),
            split if split is None or 0.1 < split < 0.7 else 0.5,  # the scale bar needs the rest
            image.unit,
            self._viewer.warning_text,
        )

    def _prepare_panels(self, layout: FigureLayout) -> Callable[[], list[Panel]]:
        """Reads the form now. The returned function reads pixels, and may run on any thread."""
        viewer, limits = self._viewer, (self.low.value(), self.high.value())
        colormap, has_labels = self.colormap.value(), self.labels.isChecked()
        viewport = Viewport(layout.crop, layout.crop.width / layout.width_px)
        is_amplitude = isinstance(viewer, ResultViewer) and viewer.kind.value() == "Amplitude"
        label = VALUE_LABELS.get(self._image.value_unit, "Amplitude" * is_amplitude)

        def load_panels() -> list[Panel]:
            images: Sequence[DisplayImage] = [self._image]
            if isinstance(viewer, ResultViewer):
                images = viewer.load_figure_images(viewport)
            panels = []
            for image in images:
                finest, style = image.detail or image, (limits, colormap)
                if not is_same_scale(image, images[-1]):
                    style = image.compute_limits(), image.colormap
                panels.append(
                    Panel(finest.data, finest.bounds, *style, label, image.name * has_labels)
                )
            return panels

        return load_panels

    def _request_preview(self) -> None:
        try:
            layout = self._read_layout()
        except FpmError as error:
            self.notice.show_message(str(error), "bad")
            for button in (self.submit_button, self.copy):
                button.setEnabled(False)
            return
        self.notice.hide()
        for button in (self.submit_button, self.copy):
            button.setEnabled(True)
        ratio = self.devicePixelRatioF()
        dpi = round(ratio * PREVIEW_WIDTH / layout.width_mm * figure.MM_PER_INCH)
        preview_layout = replace(layout, dpi=min(max(dpi, figure.MIN_DPI), layout.dpi))
        load_panels = self._prepare_panels(preview_layout)

        def render_preview() -> tuple[QImage, FigureLayout]:
            return QImage.fromData(
                figure.render_figure(load_panels(), preview_layout, "png")
            ), layout

        self.renderer.submit_request(render_preview)

    def _show_preview(self, rendered: tuple[QImage, FigureLayout]) -> None:
        (image, layout), ratio = rendered, self.devicePixelRatioF()
        modes = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
        pixmap = QPixmap.fromImage(image.scaled(self.preview.contentsRect().size() * ratio, *modes))
        pixmap.setDevicePixelRatio(ratio)
        self.preview.setPixmap(pixmap)
        height_mm = layout.width_mm * image.height() / image.width()
        self.size_label.setText(f"{layout.width_px} px wide, {height_mm:.0f} mm high")

    def _render_figure(self, file_format: str) -> Callable[[Task], bytes]:
        layout, worker = self._read_layout(), self._session.preview_worker
        load_panels = self._prepare_panels(layout)
        return lambda task: task.call_worker(
            worker, jobs.run_figure, load_panels(), layout, file_format
        )

    def _save_figure(self) -> None:
        session, source, suffix = self._session, self._viewer.path, self.format.value()
        directory = Path(session.preferences.get_text("exports") or source.parent)
        default_path = make_unique_path(directory, f"{get_store_name(source)}_figure", suffix)
        name_filter = f"{self.format.currentText()} (*{suffix})"
        if not (
            name := QFileDialog.getSaveFileName(self, "Save", str(default_path), name_filter)[0]
        ):
            return
        path = Path(name)
        if path.suffix.lower() not in figure.FORMAT_BY_SUFFIX:
            # The file dialog confirmed overwriting `name`, but not the suffixed path.
            path = make_unique_path(path.parent, path.name, suffix)
        session.preferences.set_value("exports", path.parent)
        render_file = self._render_figure(figure.FORMAT_BY_SUFFIX[path.suffix.lower()])

        def save_file(task: Task) -> None:
            check_figure_path(path, overwrite=True)
            write_figure(render_file(task), path)

        self.run_task(save_file, lambda _: session.show_message(f"Saved {path}"))

    def _copy_figure(self) -> None:
        def copy_image(image: QImage) -> None:
            if clipboard := QApplication.clipboard():
                clipboard.setImage(image)
                self._session.show_message("The figure is on the clipboard.")

        if self.task is None:
            render_file = self._render_figure("png")
            self.run_task(lambda task: QImage.fromData(render_file(task)), copy_image)
