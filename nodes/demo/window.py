"""A plain window that stands in for a hospital's viewer. Its argument is the image folder.

Each line of input names an image to show, or none. Each line of output says where the image lies, as left, top, width
and height in 0-1 of the leftmost monitor.
"""

import os
import sys
import threading
import time
from pathlib import Path

from PySide6.QtCore import QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QWidget

from engine.images import ImageFolder
from engine.runtime.live.signals import on_stop

CAPTION = "SIMULATED images and gaze. This window sends no events.\nMove it, resize it or cover it. Close it to stop."
WINDOW_SHARE = 0.75  # of the monitor's shorter side
FIRST_SHARE, LAST_SHARE = 0.7, 0.85  # of the window that an image fills, before and after its zoom
ZOOM_AT_S, ZOOM_S = 1.5, 0.5


class PlainWindow(QWidget):
    asked = Signal(str)

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._image, self._since_s = ImageFolder(folder), QImage(), 0.0
        self._folder.open(next(folder.glob("*.dcm")).stem).pixels(0)  # the first is slow, and the gaze would not wait
        self._monitor = min(QApplication.screens(), key=lambda s: (s.geometry().x(), s.geometry().y())).geometry()
        self._said = QRectF()
        side = round(WINDOW_SHARE * min(self._monitor.width(), self._monitor.height()))
        self.setGeometry(self._monitor.right() - side - side // 20, self._monitor.center().y() - side // 2, side, side)
        self.setWindowTitle("Simulated viewer")
        self.asked.connect(self._open)
        timer = QTimer(self, interval=33)
        timer.timeout.connect(self._step)
        timer.start()

    def paintEvent(self, _event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("black"))
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(self._place(), self._image)
            painter.setPen(QColor("#f0a040"))
            painter.drawText(self.rect().adjusted(8, 4, -8, -4), Qt.TextFlag.TextWordWrap, CAPTION)

    def _open(self, image_id: str) -> None:
        self._image, self._since_s = QImage(), time.monotonic()
        if image_id:
            pixels = self._folder.open(image_id).pixels(0)
            height, width = pixels.shape
            self._image = QImage(pixels.tobytes(), width, height, width, QImage.Format.Format_Grayscale8).copy()
        self.update()

    def _place(self) -> QRectF:
        zoomed = 0 if self._image.isNull() else min(max((time.monotonic() - self._since_s - ZOOM_AT_S) / ZOOM_S, 0), 1)
        side = min(self.width(), self.height()) * (FIRST_SHARE + zoomed * (LAST_SHARE - FIRST_SHARE))
        return QRectF((self.width() - side) / 2, (self.height() - side) / 2, side, side)

    def _step(self) -> None:
        place = self._place().translated(self.mapToGlobal(QPointF()) - self._monitor.topLeft().toPointF())
        if place != self._said:
            self._said, width, height = place, self._monitor.width(), self._monitor.height()
            print([place.x() / width, place.y() / height, place.width() / width, place.height() / height], flush=True)
            self.update()


def main(folder: str) -> None:
    on_stop(lambda _number, _frame: None)  # the source ends it
    application, window = QApplication(["engine"]), PlainWindow(Path(folder))

    def listen() -> None:
        for line in sys.stdin:
            window.asked.emit(line.strip())
        os._exit(0)  # the source has died

    threading.Thread(target=listen, daemon=True).start()
    window.show()
    os._exit(application.exec())  # a normal exit would wait for the input that `listen` holds


if __name__ == "__main__":
    main(*sys.argv[1:])
