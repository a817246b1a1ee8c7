"""What an action is, what it may act on, and the usual ways of making one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from PySide6.QtWidgets import QMainWindow, QWidget

from onnxgraft.gui.document.document import Document
from onnxgraft.gui.document.selected import Selected
from onnxgraft.gui.files.commands import FileCommands
from onnxgraft.gui.files.reload import Reloader
from onnxgraft.gui.panels.search import Search
from onnxgraft.gui.settings import Settings
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.gui.workspace.workspace import Workspace

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import TrialDialog
    from onnxgraft.model import Edit


@dataclass(frozen=True)
class ActionContext:
    """The parts of the window that actions work with."""

    window: QMainWindow  # the parent of dialogs
    settings: Settings
    workspace: Workspace
    files: FileCommands
    reloader: Reloader
    search: Search


Run = Callable[[ActionContext], object]
Condition = Callable[[Document], object]


def always(_: Document) -> bool:
    return True


def never(_: Document) -> bool:
    return False


def has_selection(document: Document) -> bool:
    return bool(document.selection)


def has_no_selection(document: Document) -> bool:
    return not document.selection


def has_selected_nodes(document: Document) -> bool:
    return bool(document.selection.nodes)


def if_selected(test: Callable[[Selected], object]) -> Condition:
    return lambda document: test(document.selected)


def has_edits(document: Document) -> bool:
    return document.model is not document.opened


@dataclass(frozen=True)
class Action:
    """One thing that a user can ask for, from a menu, a key, the toolbar or the command palette.

    Args:
        id: How code refers to the action. It stays the same if the text changes.
        text: Its label in the menu, with & before the mnemonic.
        when: Whether it is enabled. With None, it is enabled even while no document is open.
        keys: Its shortcuts, separated by "; ".
        keywords: What other tools call it. The command palette finds it by these too.
        in_context_menu: Whether the context menu has it, provided that it is enabled.
        button: Its label on the toolbar, if it is there.
        icon: The name of its icon on the toolbar, if it is there with an icon.
    """

    id: str
    text: str
    run: Run
    _: KW_ONLY
    when: Condition | None = always
    keys: str = ""
    keywords: str = ""
    in_context_menu: Condition = never
    button: str = ""
    icon: str = ""

    @property
    def name(self) -> str:
        """Its text without the mnemonic and the ellipsis."""
        return self.text.replace("&", "").rstrip("…")


class Submenu(Enum):
    """A place in a menu for a list that comes from the settings."""

    RECENT_FILES = auto()
    THEMES = auto()


class MenuSpec:
    """A menu of the menu bar: its title, and its groups, between which separators stand."""

    def __init__(self, title: str, *groups: Sequence[Action | Submenu]) -> None:
        self.title, self.groups = title, groups
        self.actions = [item for group in groups for item in group if isinstance(item, Action)]


class _Options(TypedDict, total=False):
    keys: str
    keywords: str
    in_context_menu: Condition
    button: str


def on_tab(run: Callable[[Tab], object]) -> Run:
    return lambda context: context.workspace.tab and run(context.workspace.tab)


def on_document(run: Callable[[Document], object]) -> Run:
    return on_tab(lambda tab: run(tab.document))


def after_queued_work(run: Callable[[ActionContext, Document], object]) -> Run:
    def start(context: ActionContext) -> None:
        if document := context.workspace.document:
            document.when_idle(lambda: run(context, document))

    return start


def edit_action(
    id: str,
    text: str,
    make_edit: Callable[[Selected], Edit | None],
    *,
    when: Condition | None = None,
    **options: Unpack[_Options],
) -> Action:
    """An action that applies an edit. Unless `when` is given, it is enabled whenever there is an edit."""
    run = on_document(lambda document: document.apply_to_selected(make_edit))
    return Action(id, text, run, when=when or if_selected(make_edit), **options)


def dialog_action(
    id: str,
    text: str,
    make_dialog: Callable[[QWidget, Document], TrialDialog[Any]],
    *,
    when: Condition = always,
    **options: Unpack[_Options],
) -> Action:
    """An action that opens a dialog after the queued work, if it is still enabled then."""

    def run(context: ActionContext, document: Document) -> None:
        if when(document):
            make_dialog(context.window, document).start()

    return Action(id, text, after_queued_work(run), when=when, **options)
