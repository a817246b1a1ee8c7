"""The command that draws a graph. Qt is imported late, so that other commands start without it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnxgraft import model as api
from onnxgraft.cli.commands.registry import Commands, Parser
from onnxgraft.cli.terminal import warn
from onnxgraft.gui.import_hook import remove_import_hook
from onnxgraft.model import FileError, OnnxgraftError
from onnxgraft.model.graph.formatting import make_printable

if TYPE_CHECKING:
    from onnxgraft.model.analysis.node_numbers.numbers import NodeNumbers

_FORMATS = (".png", ".svg", ".pdf", ".json")


def declare(commands: Commands) -> None:
    render = commands.add(
        "render", _render, "Draw the graph as .png, .svg or .pdf, or write geometry as .json."
    )
    render.add_output("-o", "OUT", "its extension picks the format", required=True)
    render.add_argument("--scope", help="draw this body or function instead of the main graph")
    add_flat_flag(render)
    render.add_argument("--names", action="store_true", help="show the names of nodes")
    render.add_argument("--attributes", action="store_true", help="show attributes on the cards")
    render.add_argument(
        "--numbers", metavar="FILE", type=Path, help="colour by a CSV or JSON of node names and numbers"
    )
    render.add_argument("--column", metavar="HEADING", help="which column of --numbers to show")
    render.add_argument(
        "--combine", choices=("sum", "max", "min"), help="how the numbers of a group's nodes make one"
    )


def add_flat_flag(parser: Parser) -> None:
    parser.add_argument("--flat", action="store_true", help="draw every node, without groups")


@contextmanager
def importing_qt() -> Iterator[None]:
    """Import Qt ahead of the block, and turn a failure into a message that says what to install."""
    try:
        remove_import_hook()
        yield
    except ImportError as error:
        from onnxgraft.gui import qt_diagnostics

        raise OnnxgraftError(qt_diagnostics.explain_qt_failure(str(error), needs_display=False)) from error


def _is_model(path: Path) -> bool:
    try:
        return bool(api.load(path))
    except FileError:
        return False


def _read_numbers(arguments: Namespace, model: api.Model) -> NodeNumbers | None:
    if not arguments.numbers:
        if arguments.column or arguments.combine:
            raise OnnxgraftError("--column and --combine need a file of numbers. Give it with --numbers.")
        return None
    if arguments.out.suffix.lower() == ".json":
        raise OnnxgraftError("Geometry has no colours. With --numbers, write a .png, .svg or .pdf.")
    from onnxgraft.model.analysis.node_numbers.numbers import NodeNumbers
    from onnxgraft.model.analysis.node_numbers.table import read_number_table

    table = read_number_table(arguments.numbers, model)
    return NodeNumbers(table, table.column(arguments.column), model, arguments.combine)


def _render(arguments: Namespace) -> None:
    from onnxgraft.model.graph.lookup import find_site
    from onnxgraft.model.inference.infer import infer_types
    from onnxgraft.model.inference.types import Types

    suffix = arguments.out.suffix.lower()
    if suffix not in _FORMATS:
        raise FileError(f"Cannot write {arguments.out}: its name must end in one of {', '.join(_FORMATS)}.")
    site = find_site(api.load(arguments.model), arguments.scope)
    if _is_model(arguments.out):
        raise FileError(f"Cannot write {arguments.out}: the drawing would replace a model.")
    numbers = _read_numbers(arguments, site.model)
    with importing_qt():
        from onnxgraft.gui import app
        from onnxgraft.gui.canvas.export import export
        from onnxgraft.gui.canvas.fonts import canvas_fonts
        from onnxgraft.gui.canvas.scene import Scene
        from onnxgraft.gui.canvas.view_state import CardDetails, initial_view_state
        from onnxgraft.gui.document.heat import number_overlay
    app.get_application(headless=True)
    types = Types() if suffix == ".json" else infer_types(site.model)
    view_state = initial_view_state(site.graph, may_group=not arguments.flat)
    view_state = replace(view_state, details=CardDetails(arguments.names, arguments.attributes))
    overlay = number_overlay(numbers) if numbers else None
    warn(export(Scene(site, canvas_fonts(), view_state), types, arguments.out, overlay))
    if numbers:
        print(make_printable(f"{numbers.column.heading}: {numbers}"))
    print(f"Wrote {arguments.out}.")
