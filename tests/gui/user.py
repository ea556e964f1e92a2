"""Simulated mouse, keyboard and menu input for the window."""

from PyQt6.QtCore import QMimeData, QPointF, Qt, QUrl
from PyQt6.QtGui import QAction, QDropEvent, QMouseEvent
from PyQt6.QtWidgets import QApplication, QMessageBox

LEFT_BUTTON, NO_MODIFIERS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
TIMEOUT_MS = 200_000  # the solver yields to the other tests, which fill every core


class SimulatedUser:
    def __init__(self, qtbot, window):
        self.qtbot, self.window = qtbot, window
        self.file, self.answer, self.questions = "", QMessageBox.StandardButton.Cancel, []

    def record_question(self, parent, title, text, *buttons):
        self.questions.append(text)
        return self.answer

    @property
    def message(self):
        return self.window.notice.message.text() if self.window.notice.isVisible() else ""

    @property
    def dialog(self):
        return QApplication.activeModalWidget()

    def wait_until(self, condition):
        def assert_condition():
            assert condition(), f"Window message: {self.message!r}"

        self.qtbot.waitUntil(assert_condition, timeout=TIMEOUT_MS)

    def click_widget(self, widget, position=None, modifiers=NO_MODIFIERS):
        assert widget.isVisible() and widget.isEnabled()
        point = widget.rect().center() if position is None else position.toPoint()
        if widget.inherits("QCheckBox"):
            point.setX(8)
        self.qtbot.mouseClick(widget, LEFT_BUTTON, modifiers, point)

    def type_text(self, field, text):
        assert field.isVisible() and field.isEnabled()
        field.selectAll()
        self.qtbot.keyClicks(field, text)
        self.qtbot.keyClick(field, Qt.Key.Key_Tab)
        if field.inherits("QAbstractSpinBox"):
            field.interpretText()

    def find_action(self, label):
        actions = self.window.findChildren(QAction)
        return next(a for a in actions if a.text().replace("&", "").rstrip("…") == label)

    def trigger_action(self, label):
        action = self.find_action(label)
        assert action.isEnabled()
        action.trigger()

    def drop_paths(self, *paths):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        self.window.dropEvent(
            QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, LEFT_BUTTON, NO_MODIFIERS)
        )

    def send_mouse_event(self, canvas, y, x, event_type=QMouseEvent.Type.MouseMove, pressed=False):
        """Send a mouse event at (y, x), in the image's unit."""
        position = QPointF(canvas.mapFromScene(canvas.view_box.mapViewToScene(QPointF(x, y))))
        no_button = Qt.MouseButton.NoButton
        button = no_button if event_type == QMouseEvent.Type.MouseMove else LEFT_BUTTON
        screen = canvas.viewport().mapToGlobal(position)
        event = QMouseEvent(
            event_type,
            position,
            screen,
            button,
            LEFT_BUTTON if pressed else no_button,
            NO_MODIFIERS,
        )
        self.qtbot.wait(15)  # pyqtgraph drops movements that come faster
        QApplication.sendEvent(canvas.viewport(), event)

    def drag_mouse(self, canvas, start, end):
        self.send_mouse_event(canvas, *start)
        self.send_mouse_event(canvas, *start, QMouseEvent.Type.MouseButtonPress, pressed=True)
        self.send_mouse_event(
            canvas, (start[0] + end[0]) / 2, (start[1] + end[1]) / 2, pressed=True
        )
        self.send_mouse_event(canvas, *end, pressed=True)
        self.send_mouse_event(canvas, *end, QMouseEvent.Type.MouseButtonRelease)

    def get_pixel_colour(self, canvas, y, x):
        """(red, green, blue) on the screen."""
        position = canvas.mapFromScene(canvas.view_box.mapViewToScene(QPointF(x, y)))
        image = canvas.viewport().grab().toImage()
        return image.pixelColor(position * image.devicePixelRatio()).getRgb()[:3]
