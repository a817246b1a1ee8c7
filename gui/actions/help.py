"""The Help menu."""

from onnxgraft.gui.actions.action import Action, ActionContext, MenuSpec


def _list_shortcuts(context: ActionContext) -> None:
    from onnxgraft.gui.dialogs.help import ShortcutsDialog

    commands = [command for command in context.search.commands if command.keys]
    rows = [(command.menu, command.name, "   or   ".join(command.keys[:2])) for command in commands]
    ShortcutsDialog(context.window, rows).open()


def _about(context: ActionContext) -> None:
    from onnxgraft.gui.dialogs.help import DetailsDialog
    from onnxgraft.gui.qt_diagnostics import versions

    summary = "An editor for ONNX graphs that changes only what you asked for."
    DetailsDialog(context.window, "About onnxgraft", summary, versions()).open()


MENU = MenuSpec(
    "Help",
    [
        Action("help.shortcuts", "&Keyboard shortcuts", _list_shortcuts, when=None, keys="F1"),
        Action("help.about", "&About onnxgraft", _about, when=None),
    ],
)
