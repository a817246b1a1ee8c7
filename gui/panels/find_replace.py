"""The page that lists the places which are like the selection, with the ways to replace them all."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import takewhile

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QHideEvent, QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from onnxgraft.gui.canvas.operator_style import slot_names
from onnxgraft.gui.dialogs.replace import (
    ReplaceAllDialog,
    ReplaceWithFunctionDialog,
    ReplaceWithModelDialog,
    ReplaceWithOperatorDialog,
    save_pattern,
)
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.document.selected import Selected
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.panels.page import Page, PageContext
from onnxgraft.gui.table import Cell, Column, Table
from onnxgraft.gui.tasks import LatestTask
from onnxgraft.gui.widgets import Link, Text, tooltip
from onnxgraft.model import Edit, Model, Replace, ReplaceWithFunction
from onnxgraft.model.analysis.patterns.matcher import LEFT_OUT, PatternMatch
from onnxgraft.model.analysis.patterns.pattern import Constraint, pattern_at
from onnxgraft.model.edits.replace.live_search import LiveSearch, SearchQuery, search_from_edits
from onnxgraft.model.edits.replace.replace import describe_operators
from onnxgraft.model.graph.errors import EditError, result_or_message
from onnxgraft.model.graph.formatting import make_printable, pluralize
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.graph.sites import main_site

_LEGEND = (("Skipped", QColor("#7b8494")), ("Match", QColor("#7c3aed")), ("Your edit", QColor("#0d8a5f")))
_SKIPPED, _MATCH, _EDITED = range(3)
_MAX_PATTERN_NODES = 10_000  # in repeated layers, a search takes the pattern's size times the model's
_HINT = "Edit one of them on the canvas and repeat that, or replace all with:"


class FindReplacePage(Page):
    """It searches again after every edit, and the canvas shows the places while it is in front."""

    title = "Similar"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self._choose_model = context.choose_model
        self.searching = LatestTask(self)
        self.search: LiveSearch | None = None  # the latest answer
        self._query: SearchQuery | None = None
        self._before_replacing: LiveSearch | None = None  # for when the last Replace all is undone
        self._replace_all: Edit | None = None  # the Replace all whose places are listed as done

        self.summary, self.hint = Text(wrap=True), Text(role="muted", wrap=True)
        self.places: Table[PatternMatch] = Table(
            "Places", [Column("Place", 190), Column()], self._place_cells
        )
        self.constraints: Table[Constraint] = Table(
            "Must agree", [Column("Must agree", 110), Column()], self._constraint_cells
        )
        self.constraints.setFixedWidth(290)
        self.constraints.setToolTip(tooltip("Untick one to let each place keep its own."))
        self._constraints_side = QWidget()
        self._repeat = _button("Repeat my edit", self._repeat_edit, is_default=True)
        self._verify = _button("Verify", partial(context.run_action, "run.verify"), is_default=True)
        self._replace_buttons = [
            _button("Operator…", partial(self._open_dialog, ReplaceWithOperatorDialog)),
            _button("Model file…", self._replace_with_model),
            _button("One function…", self.make_function),
        ]
        self._from_edits = Link(
            "Edited one already? Look for what it was before", self.start_from_edits, "Then repeat your edit"
        )
        self._arrange()

        self.places.chosen.connect(self._reveal)
        self.places.contents.toggled.connect(self._toggle_place)
        self.constraints.contents.toggled.connect(self._toggle_constraint)
        self.document.stack.indexChanged.connect(self._on_history_moved)

    def _arrange(self) -> None:
        words = QVBoxLayout()
        words.setSpacing(1)
        for widget in (self.summary, self.hint, self._from_edits):
            words.addWidget(widget)
        head = QHBoxLayout()
        head.setContentsMargins(14, 2, 14, 0)
        head.setSpacing(6)
        head.addLayout(words, 1)
        for button in (*self._replace_buttons, self._repeat, self._verify):
            head.addWidget(button)
        side = QVBoxLayout(self._constraints_side)
        side.setContentsMargins(0, 0, 8, 6)
        side.addWidget(self.constraints)
        save = Link("Save pattern…", self._save_pattern, "For the replace command")
        side.addWidget(save, 0, Qt.AlignmentFlag.AlignRight)
        tables = QHBoxLayout()
        tables.addWidget(self.places, 1)
        tables.addWidget(self._constraints_side)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(head)
        column.addLayout(tables, 1)

    def start(self, then: Callable[[], object] | None = None) -> None:
        """Look for the selected nodes. `then` is called once the search has begun."""

        def begin(query: SearchQuery) -> None:
            self._reset(query)
            self._search_again()
            if then:
                then()

        self.document.with_selected(_query_for, begin)

    def start_from_edits(self) -> None:
        """Look for what the latest edits have changed, as it was before them."""
        earlier, model = self._versions_since_replacing(), self.document.model
        self._reset(None)

        def adopt(search: LiveSearch) -> None:
            self._query = search.query
            if self.document.model is not model:
                self._search_again()

        self._request(lambda: search_from_edits(earlier, model), adopt)

    def make_function(self) -> None:
        self._open_dialog(ReplaceWithFunctionDialog)

    def showEvent(self, event: QShowEvent) -> None:
        self.show_overlay()

    def hideEvent(self, event: QHideEvent) -> None:
        self.hide_overlay()

    def _reset(self, query: SearchQuery | None) -> None:
        self._show_message("Searching…")
        self._query, self.search, self._before_replacing = query, None, None

    def _versions_since_replacing(self) -> list[Model]:
        """The versions since the last Replace all, up to the one before this."""
        steps = takewhile(lambda step: not _is_replace_all(step.edit), reversed(self.document.steps))
        return [step.before for step in steps][::-1]

    def _replace_all_since(self, search: LiveSearch | None) -> Edit | None:
        """The Replace all that led from the search's model to the present one, if that was the last step."""
        for step in self.document.steps[-1:]:
            if search and step.before is search.model and _is_replace_all(step.edit):
                return step.edit
        return None

    def _on_history_moved(self) -> None:
        self._search_again()

    def _search_again(self, then: Callable[[LiveSearch], object] | None = None) -> None:
        model, query, earlier = self.document.model, self._query, self.search
        if not query:
            return
        is_late = not earlier and model is not query.source  # an edit came before the first answer
        if self._replace_all_since(earlier):
            self._before_replacing, earlier = earlier, None
        elif self._before_replacing and self._before_replacing.model is model:
            earlier = self._before_replacing

        def search() -> LiveSearch:
            return LiveSearch(model, query, LiveSearch(query.source, query) if is_late else earlier)

        self._request(search, then)

    def _request(self, search: Callable[[], LiveSearch], then: Callable[[LiveSearch], object] | None) -> None:
        def done(result: LiveSearch | str) -> None:
            if isinstance(result, str):
                self._show_message(result)
            else:
                self._show(result)
                if then:
                    then(result)

        self.searching.request(partial(result_or_message, search), done)

    def _show_message(self, message: str) -> None:
        self._set_head(message, "")
        self.places.set_rows([])
        self.constraints.set_rows([])
        self._replace_overlay(None)

    def _show(self, search: LiveSearch) -> None:
        self.search = search
        self._replace_all = self._replace_all_since(self._before_replacing)
        self.constraints.set_rows(search.terms, keeps_place=True)
        if self._replace_all and self._before_replacing:
            replaced = self._before_replacing.matches_changed_in(search.model)
            self._list_places(replaced)
            summary = f"{self._replace_all.describe()}: done in {pluralize(len(replaced), 'place')}"
            self._set_head(summary, "Verify compares the numbers with those of the original.", self._verify)
            self._replace_overlay(None)
        else:
            self._list_places(search.matches)
            self._offer_replacing(search)
            self._replace_overlay(_make_overlay(search))

    def _list_places(self, matches: list[PatternMatch]) -> None:
        self.places.set_rows(matches, keeps_place=True)
        self.places.fit_first_column(190, 480)

    def _offer_replacing(self, search: LiveSearch) -> None:
        usable = len(search.usable_matches)
        shown = [self._constraints_side]
        if search.edited:
            replacement, hint = search.edited.replacement, search.edited.fault
            if replacement:
                hint = f"The one that you edited is now {describe_operators(replacement)}."
            shown.append(self._repeat)
            self._repeat.setEnabled(bool(replacement and usable))
        else:
            hint = _HINT if usable else ""
            if usable:
                shown += self._replace_buttons
            if usable < 2 and self._versions_since_replacing():
                shown.append(self._from_edits)
        self._set_head(_summarize(search), hint, *shown)

    def _set_head(self, summary: str, hint: str, *shown: QWidget) -> None:
        self.summary.setText(make_printable(summary))
        self.hint.setText(make_printable(hint))
        optional = (
            *self._replace_buttons,
            self._repeat,
            self._verify,
            self._from_edits,
            self._constraints_side,
        )
        for widget in optional:
            widget.setVisible(widget in shown)

    def _replace_overlay(self, overlay: Overlay | None) -> None:
        """Colour the places on the canvas, unless the user has cleared the colours of the last answer."""
        is_wanted = self.is_overlay_shown if self.overlay else overlay is not None
        self.overlay = overlay
        if self.isVisible() and is_wanted:
            self.document.set_overlay(overlay)

    def _place_cells(self, match: PatternMatch) -> list[Cell]:
        assert self.search
        reason = "Replaced." if self._replace_all else _why_not_tickable(self.search, match)
        name = f"{label_of(match.anchor) or match.anchor}{match.site.where}"
        return [Cell(name, is_checked=None if reason else not match.obstacle), Cell(reason)]

    def _constraint_cells(self, constraint: Constraint) -> list[Cell]:
        assert self.search
        name, node, text, sample = constraint
        if not sample:  # a constant, which goes by its slot
            input_names, _ = slot_names(main_site(self.search.model), node)
            text = f"{input_names[node.inputs.index(name)]} = {text}"
        is_checked = name not in self.search.query.loose
        return [Cell(node.op_type, tip=name, is_checked=is_checked), Cell(text, tip=name)]

    def _reveal(self, match: PatternMatch) -> None:
        """Select what is left of a place's nodes, and whatever produces its outputs now."""
        if site := match.site.find_in(self.document.model):
            ids = [node.id for node in match.nodes.values() if node.id in site.index.nodes]
            for name in match.anchor.outputs:
                ids += [node.id for node in site.index.producers.get(name, ())]
            self.document.show(site, Selection.of(*ids))

    def _toggle_place(self, match: PatternMatch) -> None:
        assert self._query
        self._query = replace(self._query, unticked=self._query.unticked ^ {match.anchor.id})
        self._search_again()

    def _toggle_constraint(self, constraint: Constraint) -> None:
        assert self._query
        self._query = replace(self._query, loose=self._query.loose ^ {constraint.name})
        self._search_again()

    def _with_current_search(self, then: Callable[[LiveSearch], object]) -> None:
        """Search once more after the queued work, so that what was ticked or edited a moment ago counts."""
        self.document.when_idle(lambda: self._search_again(then))

    def _open_dialog(self, dialog: Callable[..., ReplaceAllDialog], *arguments: object) -> None:
        self._with_current_search(
            lambda search: dialog(self.window(), self.document, search, *arguments).start()
        )

    def _replace_with_model(self) -> None:
        self._choose_model(
            self.document,
            lambda _, model: self._open_dialog(ReplaceWithModelDialog, model),
            ReplaceWithModelDialog.heading,
        )

    def _repeat_edit(self) -> None:
        def repeat(search: LiveSearch) -> None:
            if edit := search.repeat_edit():
                self.document.apply(edit)

        self._with_current_search(repeat)

    def _save_pattern(self) -> None:
        if self.search:
            save_pattern(self, self.document, self.search.pattern.model)


def _is_replace_all(edit: Edit) -> bool:
    return isinstance(edit, Replace | ReplaceWithFunction)


def _button(text: str, clicked: Callable[[], object], *, is_default: bool = False) -> QWidget:
    button = QPushButton(text)
    button.setDefault(is_default)
    button.clicked.connect(lambda: clicked())
    return button


def _summarize(search: LiveSearch) -> str:
    usable, edited = len(search.usable_matches), sum(map(search.is_edited, search.matches))
    counts = [pluralize(usable, "other place" if search.edited else "place")]
    if skipped := len(search.matches) - usable - edited:
        counts.append(f"{skipped:,} skipped")
    return f"{describe_operators(search.pattern.model)}: {', '.join(counts)}"


def _why_not_tickable(search: LiveSearch, match: PatternMatch) -> str:
    """Why the user cannot tick a place for replacing, or nothing if they can."""
    if search.is_edited(match):
        return "You edited this one."
    if match.anchor.id in search.query.unticked:
        return ""
    return "It overlaps one that is unticked." if match.obstacle == LEFT_OUT else match.obstacle


def _query_for(selected: Selected) -> SearchQuery:
    nodes = selected.part()
    if len(nodes) > _MAX_PATTERN_NODES:
        raise EditError(f"Select at most {_MAX_PATTERN_NODES:,} nodes to search for, not {len(nodes):,}.")
    return SearchQuery(pattern_at(selected.site, nodes), selected.site.model, nodes[-1].id)


def _make_overlay(search: LiveSearch) -> Overlay | None:
    levels: dict[int, int] = {}
    notes: dict[int, str] = {}
    for match in sorted(search.matches, key=lambda match: not match.obstacle):  # usable ones win an overlap
        for node in match.nodes.values():
            levels[node.id] = _SKIPPED if match.obstacle else _MATCH
            notes[node.id] = match.obstacle
    if search.edited:
        levels |= dict.fromkeys(search.edited.nodes, _EDITED)
    return Overlay("Similar", _LEGEND, levels, notes) if levels else None
