"""The page that lists the rules with their places. It is no dialog, so that the canvas can show those."""

from functools import partial

from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QVBoxLayout

from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.optimize.options import Choice, Options
from onnxgraft.gui.optimize.trial import RuleRow, Trial, Version, make_overlay, nodes_of, skip_text
from onnxgraft.gui.panels.page import Page, PageContext
from onnxgraft.gui.table import Cell, Column, Table
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Text, tooltip
from onnxgraft.model import Model
from onnxgraft.model.edits.passes.optimize.report import NearMiss, Place
from onnxgraft.model.graph.errors import result_or_message
from onnxgraft.model.graph.formatting import as_sentence, make_printable, pluralize
from onnxgraft.model.graph.nodes import label_of


class OptimizePage(Page):
    """Tries the edit after every change of a field or of the model, and reports on it once it is applied."""

    title = "Optimize"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.trying = LatestTask(self, can_wait=True)
        self.trial: Trial | None = None  # the latest that succeeded on the model, or that led to it
        self._asked: tuple[Model, Choice] | None = None  # what the page shows, or is trying
        self._answered: tuple[Model, Choice] | None = None  # what `trial` is for
        self._is_confirmed = False  # Optimize was pressed, and the page waits for the trial
        self._skipped_rules: set[str] = set()
        self._skipped_places: dict[str, Place] = {}  # by `skip_text`
        self._picked = ""  # the name of the rule whose places are listed

        self.options = Options(self.document)
        self.summary, self.about = Text(wrap=True), Text(role="muted", wrap=True)
        self.apply_button = QPushButton("Optimize")
        self.apply_button.setDefault(True)
        self.apply_button.setMinimumWidth(100)  # Qt does not measure a default button's bold caption
        self.rules: Table[RuleRow] = Table(
            "Rules",
            [
                Column("Rule"),
                Column("Places", 56, is_numeric=True),
                Column("Near misses", 88, is_numeric=True),
            ],
            self._rule_cells,
        )
        self.places: Table[Place | NearMiss] = Table(
            "Places", [Column(), Column(width=80, is_numeric=True)], self._place_cells, wraps=True
        )
        self._arrange()

        self.options.changed.connect(self._try_again)
        self.apply_button.clicked.connect(self._confirm)
        self.rules.current_changed.connect(self._pick)
        self.rules.chosen.connect(self._pick)
        self.rules.contents.toggled.connect(self._toggle_rule)
        self.places.chosen.connect(self._reveal)
        self.places.contents.toggled.connect(self._toggle_place)
        self.document.stack.indexChanged.connect(self._on_history_moved)

    def _arrange(self) -> None:
        head = QHBoxLayout()
        head.addWidget(self.options, 1)
        head.addWidget(self.apply_button)
        top = QVBoxLayout()
        top.setContentsMargins(14, 2, 14, 0)
        top.addLayout(head)
        top.addWidget(self.summary)
        self.about.setContentsMargins(8, 4, 14, 0)
        side = QVBoxLayout()
        side.addWidget(self.about)
        side.addWidget(self.places, 1)
        self.rules.setFixedWidth(410)
        tables = QHBoxLayout()
        tables.addWidget(self.rules)
        tables.addLayout(side, 1)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(top)
        column.addLayout(tables, 1)

    def start(self) -> None:
        """Try the rules on the selected nodes if there are several, and else on the whole model."""
        self.options.limit_to_selection(len(self.document.selection.nodes) > 1)
        self._try_again()

    def showEvent(self, event: QShowEvent) -> None:
        self.show_overlay()
        if self._asked and not self._version:
            self._try_again()

    def hideEvent(self, event: QHideEvent) -> None:
        self.hide_overlay()

    @property
    def _version(self) -> Version | None:
        """The side of the trial that is the document's model."""
        versions = (self.trial.before, self.trial.after) if self.trial else ()
        return next((version for version in versions if version.model is self.document.model), None)

    @property
    def _is_applied(self) -> bool:
        return bool(self.trial and self._version is self.trial.after)

    def _on_history_moved(self) -> None:
        self.options.follow_model()
        if self._asked and self._asked[0] is self.document.model and self.trying.will_answer:
            return  # only cards have moved
        self.trying.cancel()
        self._is_confirmed = False
        if self.trial and self._version:
            self._asked = self._answered
            self._show_trial()
        else:
            self._show_message("")
        if self.isVisible() and not self._is_applied:
            self._try_again()

    def _try_again(self) -> None:
        model = self.document.model
        unticked = self._skipped_places
        if unticked and not (self.trial and self.trial.before.model is model):
            unticked.clear()  # they were places of another version
        choice = self.options.read([*sorted(self._skipped_rules), *unticked])
        if self._asked == (model, choice) and (self._version or self.trying.will_answer):
            return
        self._asked, self._is_confirmed = (model, choice), False
        self._set_summary("Trying the rules…", "muted")
        self.apply_button.setEnabled(True)
        places = list(unticked.values())

        def work() -> Trial:
            return Trial(choice.make_edit(model), model, places)

        self.trying.request(partial(result_or_message, work), self._take_outcome)

    def _take_outcome(self, outcome: Trial | str) -> None:
        if isinstance(outcome, str):
            self._show_message(outcome)
            return
        self.trial, self._answered = outcome, self._asked
        self._show_trial()
        if self._is_confirmed:
            self._confirm()

    def _confirm(self) -> None:
        self._try_again()  # a field may have been typed in and not left
        self._is_confirmed = self.trying.will_answer
        if self.trial and not self.trying.will_answer:
            self.document.apply(self.trial.edit, tried=(self.trial.before.model, self.trial.result))

    def _show_message(self, refusal: str) -> None:
        self.trial = None
        self._set_summary(refusal, "error")
        self.apply_button.setEnabled(False)
        self.rules.set_rows([])
        self._pick(None)
        self.document.analysis.set_remarks([])

    def _show_trial(self) -> None:
        assert self.trial and self._version
        result, has_changes = self.trial.result, self.trial.after.model is not self.trial.before.model
        lines = result.summary or [f"{pluralize(len(result.places), 'place')} changed."]
        if not has_changes:
            lines = ["There is nothing to optimize."]
        prefix = "Done. " if self._is_applied else ""
        self._set_summary(prefix + " ".join([*lines, *result.warnings]), "warning" if result.warnings else "")
        self.apply_button.setEnabled(has_changes and not self._is_applied)
        self.document.analysis.set_remarks(self._version.remarks)
        rows, picked = self.trial.rows, self._picked
        self.rules.set_rows(rows, keeps_place=True)
        self._picked = picked
        position = next((position for position, row in enumerate(rows) if row.name == picked), -1)
        self.rules.setCurrentIndex(self.rules.contents.index(position, 0))
        self._pick(self.rules.current)

    def _set_summary(self, text: str, role: str) -> None:
        self.summary.setText(make_printable(text))
        self.summary.set_role(role)

    def _pick(self, row: RuleRow | None) -> None:
        """List a rule's places, and light them on the canvas."""
        name = row.name if row else ""
        hint = "Pick a rule to see its places." if self.trial else ""
        self.about.setText(row.entry.rule.sentence if row else hint)
        self.about.setToolTip(tooltip(row.entry.rule.conditions) if row else "")
        self.places.set_rows(row.findings if row else [], keeps_place=name == self._picked)
        self._picked = name
        self.hide_overlay()
        self.overlay = make_overlay(row) if row else None
        if self.isVisible():
            self.show_overlay()

    def _rule_cells(self, row: RuleRow) -> list[Cell]:
        is_ticked = row.name not in self._skipped_rules
        colour = "" if row.findings else "muted"
        tip = f"{row.entry.rule.sentence} {row.entry.rule.conditions}"
        return [
            Cell(row.name, tip=tip, colour=colour, is_checked=None if self._is_applied else is_ticked),
            Cell(f"{len(row.places):,}" if is_ticked else "", colour=colour),
            Cell(f"{len(row.near_misses):,}" if row.near_misses else "", colour="warning"),
        ]

    def _place_cells(self, finding: Place | NearMiss) -> list[Cell]:
        if isinstance(finding, NearMiss):
            return [Cell(as_sentence(finding.text), label_of(finding.origin), colour="warning")]
        is_ticked = skip_text(finding) not in self._skipped_places
        name = label_of(finding.anchor) or finding.anchor.op_type
        size = Cell(pluralize(len(finding.nodes), "node"), colour="muted")
        return [Cell(name, is_checked=None if self._is_applied else is_ticked), size]

    def _toggle_rule(self, row: RuleRow) -> None:
        self._skipped_rules ^= {row.name}
        self._try_again()

    def _toggle_place(self, place: Place) -> None:
        if not self._skipped_places.pop(skip_text(place), None):
            self._skipped_places[skip_text(place)] = place
        self._try_again()

    def _reveal(self, finding: Place | NearMiss) -> None:
        """Select those of a finding's nodes that the model has."""
        sites = self._version.sites if self._version else {}
        ids = sorted(nodes_of(finding) & sites.keys())
        if ids:
            self.document.show(sites[ids[-1]], Selection.of(*ids))
