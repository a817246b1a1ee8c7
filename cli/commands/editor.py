"""What runs when no command is named: the editor."""

import os
from argparse import Namespace
from pathlib import Path

from onnxgraft.cli.commands.registry import Parser, protect_inputs
from onnxgraft.cli.commands.render import add_flat_flag, importing_qt
from onnxgraft.model import FileError
from onnxgraft.model.graph.gc import collect_only_on_request, exempt_from_collection

_MANY_NODES = 1000


def declare(parser: Parser) -> None:
    parser.set_defaults(run=protect_inputs(_open_editor))
    parser.add_argument("models", metavar="MODEL", nargs="*", type=Path)
    parser.add_output("--screenshot", "OUT.png", "save a picture of the window and quit")
    add_flat_flag(parser)


def _can_afford_a_worker(paths: list[Path]) -> bool:
    """Whether to start the worker before the first frame, so that the shapes follow it at once.

    Without cores to spare, that delays the frame by a tenth, which only a small model's can bear.
    """
    from onnxgraft.model.files.message_reader import starts_with_nodes

    files = filter(os.path.isfile, paths)  # a pipe can be read only once
    return (os.cpu_count() or 1) > 2 or not any(starts_with_nodes(path, _MANY_NODES) for path in files)


def _open_editor(arguments: Namespace) -> None:
    from onnxgraft.model import worker

    if arguments.out and arguments.out.suffix.lower() != ".png":
        raise FileError(f"Cannot write {arguments.out}: a screenshot's name must end in .png.")
    # Or else numpy's threads spin for long after its import, here and in the worker, on cores that both need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if _can_afford_a_worker(arguments.models):
        worker.warm_up()
    collect_only_on_request()
    with importing_qt():
        from onnxgraft.gui import app
    exempt_from_collection()
    if arguments.out:
        from onnxgraft.gui.screenshot import take_screenshot

        take_screenshot(arguments.models, arguments.out, flat=arguments.flat)
    else:
        app.run(arguments.models, flat=arguments.flat)
