"""Saving the drawing as a picture."""

from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from onnxgraft.gui.canvas.export import export
from onnxgraft.gui.canvas.folding import Folding
from onnxgraft.gui.canvas.lettering import lettering
from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.gui.tab import Tab

_FORMATS = {"PNG picture (*.png)": "png", "SVG drawing (*.svg)": "svg", "PDF document (*.pdf)": "pdf"}


def export_picture(parent: QWidget, tab: Tab, *, selected: bool) -> None:
    """The graph as it is folded and arranged now, or the selected nodes on their own."""
    document, shown = tab.document, tab.canvas.scene
    dialog = QFileDialog(parent, "Export a picture", str(document.path.with_suffix("")), defaultSuffix="png")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilters(list(_FORMATS))
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(_FORMATS[chosen]))
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    if not path or not shown:
        return
    if path.suffix.lower()[1:] not in _FORMATS.values():
        document.noted.emit(f"Cannot write {path}: its name must end in .png, .svg or .pdf.")
        return
    folding, types, faces = (
        Folding(focus=document.selection.nodes, reach=0),
        document.facts.types,
        lettering(),
    )

    def work() -> list[str]:
        return export(Scene(shown.site, faces, folding) if selected else shown, types, path)

    def saved(warnings: list[str]) -> None:
        (document.noted if warnings else document.told).emit(" ".join([f"Saved {path}.", *warnings]))

    document.run("Drawing", work, saved, document.noted.emit)
