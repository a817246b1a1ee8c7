"""A warning or a refusal, floating over the canvas so that the view does not move."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from onnxgraft.gui.widgets import Link, Surface, Text


class Banner(Surface):
    def __init__(self, canvas: QWidget) -> None:
        super().__init__("floating")
        self.message = Text(role="warning", wrap=True)
        row = QHBoxLayout(self)
        row.setContentsMargins(14, 10, 14, 10)
        row.setSpacing(14)
        row.addWidget(self.message, 1)
        row.addWidget(Link("Dismiss", self.hide), 0, Qt.AlignmentFlag.AlignTop)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        over = QVBoxLayout(canvas)
        over.setContentsMargins(16, 16, 124, 12)  # clear of the minimap
        over.addStretch()
        over.addWidget(self)
        self.hide()

    def say(self, message: str) -> None:
        self.message.setText(message)
        self.setVisible(bool(message))
