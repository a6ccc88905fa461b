"""The small mark that tells the reader that the screen is watched. A click pauses that, and another resumes it.

It runs in a process of its own, because Qt needs a main thread: PARENT_ID LEFT TOP ORIGIN SESSION_ID.
"""

import os
import sys
import threading

import psutil
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCursor
from PySide6.QtWidgets import QApplication, QPushButton

from engine.runtime.live.signals import on_stop
from nodes.follow.node import PAUSED, RESUMED, SHOWN
from nodes.sources.network import confine_lsl
from nodes.viewer.outlets import send_pointer

STYLE = "background: #15181e; border: 1px solid #3a4150; font: 12px; padding: 3px 10px; color: {}"
Flag = Qt.WindowType


class Badge(QPushButton):
    """It never takes the keyboard from the viewer."""

    def __init__(self, left: int, top: int, what: str) -> None:
        super().__init__()
        self._what = what
        # Qt scales a monitor's size, but leaves its corner where the system has it.
        self._monitor = min(
            QApplication.screens(), key=lambda s: abs(complex(s.geometry().x() - left, s.geometry().y() - top))
        )
        above = Flag.Tool | Flag.WindowStaysOnTopHint | Flag.X11BypassWindowManagerHint
        self.setWindowFlags(above | Flag.FramelessWindowHint | Flag.WindowDoesNotAcceptFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
        self.setAttribute(Qt.WidgetAttribute.WA_MacAlwaysShowToolWindow)
        self.setWindowTitle("Gaze recording")
        self.setCheckable(True)
        self.toggled.connect(self._toggled)
        self._dress(False)

    def pointer_px(self) -> tuple[float, float]:
        point, ratio = QCursor.pos() - self._monitor.geometry().topLeft(), self._monitor.devicePixelRatio()
        return point.x() * ratio, point.y() * ratio

    def _toggled(self, paused: bool) -> None:
        print(PAUSED if paused else RESUMED, flush=True)
        self._dress(paused)

    def _dress(self, paused: bool) -> None:
        self.setText("Paused. Click to go on" if paused else f"● Recording {self._what}. Click to pause")
        self.setStyleSheet(STYLE.format("#aab3c2" if paused else "#f0a040"))
        self.setFixedSize(max(self.sizeHint().width(), self.width() * self.isVisible()), self.sizeHint().height())
        area = self._monitor.geometry()
        self.move(area.center().x() - self.width() // 2, area.top())


def main(parent_id: str, left: str, top: str, origin: str, session_id: str) -> None:
    on_stop(lambda _number, _frame: None)  # the node ends it, once the last frame is told
    application, parent = QApplication(["engine"]), psutil.Process(int(parent_id))
    badge = Badge(int(left), int(top), {"mouse": "the mouse", "simulated": "simulated gaze"}.get(origin, "gaze"))
    badge.show()
    timer = QTimer(badge, interval=500)
    timer.timeout.connect(
        lambda: badge.raise_() if parent.is_running() and parent.status() != "zombie" else os._exit(0)
    )
    timer.start()
    if origin == "mouse":
        confine_lsl()
        threading.Thread(
            target=send_pointer, args=(session_id, badge.pointer_px, threading.Event()), daemon=True
        ).start()
    print(SHOWN, flush=True)
    application.exec()


if __name__ == "__main__":
    main(*sys.argv[1:])
