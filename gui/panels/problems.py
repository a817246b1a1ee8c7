"""The list of the model's problems, each with its repair if it has one, and of the target's findings."""

from functools import cache, partial

from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QIcon, QPainter, QPixmap

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.card_painter import draw_badge
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.document.target_check import TargetCheck
from onnxgraft.gui.table import Cell, Column, Table
from onnxgraft.model import Problem
from onnxgraft.model.graph.formatting import pluralize


class ProblemList(Table[Problem]):
    title_changed = Signal(str)
    revealed = Signal()  # a problem's nodes are selected on the canvas
    fix_requested = Signal(object)  # a finding of the target's

    def __init__(self, document: Document) -> None:
        super().__init__("Problems", [Column(), Column(width=0)], self._make_cells, wraps=True)
        self._document = document
        self.chosen.connect(self._reveal)
        document.analysis.problems_changed.connect(self._update)
        document.target.changed.connect(self._update)

    def _make_cells(self, problem: Problem) -> list[Cell]:
        from onnxgraft.model.edits.basic.repair import repair_for

        cells = [Cell(str(problem), icon=severity_icon(is_error=problem.is_error))]
        if problem.source:
            tip = "Rewrite what the target needs for this finding alone"
            cells.append(Cell("Fix", tip=tip, link=partial(self.fix_requested.emit, problem)))
        elif repair := repair_for(problem):
            cells.append(Cell(repair.describe(), link=partial(self._document.apply, repair)))
        return cells

    def _update(self) -> None:
        target, problems = self._document.target, self._document.problems
        verdict = _describe_verdict(target)
        notes = [] if target.report is None else list(target.report.notes)
        notes += [] if problems or verdict else ["No problems."]
        self.set_rows(problems, above=verdict, below=[Cell(note, colour="muted") for note in notes])
        errors = sum(problem.is_error for problem in problems)
        counts = {"error": errors, "warning": len(problems) - errors}
        tally = ", ".join(pluralize(count, noun) for noun, count in counts.items() if count)
        self.title_changed.emit(f"Problems: {tally}" if tally else "Problems")

    def _reveal(self, problem: Problem) -> None:
        if site := problem.site.find_in(self._document.model):
            nodes = [node.id for node in problem.nodes if node.id in site.index.nodes]
            values = [name for name in problem.values if site.owner(name) or site.index.is_read(name)]
            self._document.show(site, Selection.of(*(nodes or values)))
            self.revealed.emit()


def _describe_verdict(target: TargetCheck) -> list[Cell]:
    """One line on the target, if there is one."""
    if target.activity:
        return [Cell(f"{target.activity}…", colour="muted")]
    if target.failure:
        return [Cell(f"Not checked on {target.choice.label}. {target.failure}", colour="warning")]
    if (report := target.report) is None:
        return []
    text = str(report)
    if placement := report.placement:
        on_cpu = pluralize(len(placement.fallback), "node")
        text += f" {pluralize(placement.partitions, 'partition')}, and {on_cpu} on the CPU."
    return [Cell(text, colour="success" if report else "", is_bold=True)]


@cache
def severity_icon(*, is_error: bool) -> QIcon:
    colours = theme.named("light")  # these are legible on both themes
    picture = QPixmap(48, 48)
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        draw_badge(
            painter, QPointF(24, 24), 22, colours.error if is_error else colours.warning, colours.panel
        )
    return QIcon(picture)
