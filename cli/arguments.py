"""The command line's grammar."""

import argparse
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from onnxgraft.cli import editing, pictures, reports

Run = Callable[[argparse.Namespace], int | None]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"onnxgraft: {message}. See `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        from importlib.metadata import version  # too slow for every start

        print(f"onnxgraft {version('onnxgraft')}")
        parser.exit()


def _commands() -> dict[str, _Parser]:
    commands: dict[str, _Parser] = {}

    def command(name: str, run: Run, about: str) -> _Parser:
        parser = commands[name] = _Parser(prog=f"onnxgraft {name}", description=about)
        parser.set_defaults(run=run)
        parser.add_argument("model", metavar="MODEL", type=Path)
        return parser

    def writing(name: str, run: Run, about: str, *, scoped: bool = True) -> _Parser:
        parser = command(name, run, about)
        parser.add_argument("-o", dest="out", metavar="OUT", type=Path, required=True, help="may be MODEL")
        storage = parser.add_mutually_exclusive_group()
        for flag, external, text in (
            ("--external-data", True, "put weights of 1 KiB or more in OUT.data"),
            ("--embed", False, "put all weights inside OUT"),
        ):
            storage.add_argument(flag, dest="external_data", action="store_const", const=external, help=text)
        if scoped:
            parser.add_argument("--scope", help="the body or function in which to look for names")
        return parser

    info = command("info", reports.info, "Show inputs, outputs, opsets, operator counts and weights.")
    info.add_argument("--json", action="store_true")

    writing("save", editing.save, "Save; the extension picks binary or a text format.", scoped=False)

    render = command(
        "render", pictures.render, "Draw the graph as .png, .svg or .pdf, or write geometry as .json."
    )
    render.add_argument("-o", dest="out", metavar="OUT", type=Path, required=True)
    render.add_argument("--scope", help="draw this body or function instead of the main graph")
    _add_flat(render)

    rename = writing("rename", editing.rename, "Rename values and nodes, all at once, so two names can swap.")
    _add_pairs(rename, "--value", "OLD", "NEW", "rename a value")
    _add_pairs(rename, "--node", "OLD", "NEW", "rename a node")

    rename.add_argument(
        "--pattern", nargs=2, metavar=("REGEX", "NEW"), help="rename every value that matches"
    )
    rename.add_argument("--only", choices=("inputs", "outputs"), help="limit --pattern to these")
    rename.add_argument("--dry-run", action="store_true", help="print the renames and write nothing")

    delete = writing("delete", editing.delete, "Delete nodes.")
    delete.add_argument("--node", nargs="+", action="extend", required=True, help="its name, or an output's")
    delete.add_argument("--reconnect", action="store_true", help="its readers read its data input instead")
    delete.add_argument("--with-weights", action="store_true", help="also remove weights that only it read")

    check = command("check", reports.check, "List problems. The exit status is 1 if there are errors.")
    check.add_argument("--json", action="store_true")

    writing("repair", editing.repair, "Apply every repair that cannot change results.")

    sort = writing("sort", editing.sort, "Put nodes in a stable topological order, in every scope.")
    _add_list(sort, "--last", "OP", "run these operators as late as they can")

    expose = writing("expose", editing.expose, "Make values model outputs.")
    _add_list(expose, "--value", "NAME", "a value to make an output")
    _add_pairs(expose, "--as", "VALUE", "NAME", "add an output of this name for the value")
    _add_pairs(expose, "--type", "VALUE", "TYPE", "such as float32[1,3], where inference finds none")

    outputs = writing("outputs", editing.outputs, "Remove or reorder outputs.")
    _add_list(outputs, "--keep", "NAME", "keep just these, in this order")
    _add_list(outputs, "--remove", "NAME", "remove these")

    extract = writing("extract", editing.extract, "Keep the part between cut points, or make it a function.")
    _add_list(extract, "--input", "VALUE", "stop here, and make it an input")
    _add_list(extract, "--output", "VALUE", "by default, the model's outputs")
    extract.add_argument(
        "--keep-state", action="store_true", help="keep the outputs that the kept nodes compute"
    )
    extract.add_argument(
        "--as-function", metavar="NAME", help="write the whole model, with the part as a call"
    )
    _add_pairs(extract, "--type", "VALUE", "TYPE", "such as float32[1,3], where none can be found")

    inline = writing(
        "inline", editing.inline, "Inline functions, operators' definitions or a branch of an If."
    )
    _add_list(inline, "--function", "NAME", "every call of it; with no option, all functions")
    _add_list(inline, "--call", "NODE", "just this call")
    _add_list(inline, "--expand", "OP", "replace this standard operator with its definition")
    _add_pairs(inline, "--branch", "NODE", "then|else", "put this branch in place of the If")

    insert = writing("insert", editing.insert, "Inline the model GUEST in MODEL.")
    insert.add_argument("guest", metavar="GUEST", type=Path)
    _add_pairs(insert, "--feed", "GUEST_INPUT", "HOST_VALUE", "what a guest input reads")
    _add_pairs(insert, "--replace", "HOST_VALUE", "GUEST_OUTPUT", "what the value's readers read instead")
    insert.add_argument(
        "--prefix", default="", help="for the guest's inner names; by default, its graph's name"
    )
    return commands


def _add_list(parser: _Parser, flag: str, item: str, about: str) -> None:
    parser.add_argument(flag, metavar=item, nargs="+", action="extend", default=[], help=about)


def _add_pairs(parser: _Parser, flag: str, first: str, second: str, about: str) -> None:
    parser.add_argument(flag, metavar=(first, second), nargs=2, action="append", default=[], help=about)


def _add_flat(parser: _Parser) -> None:
    parser.add_argument("--flat", action="store_true", help="draw every node, without groups")


def parse(argv: list[str]) -> argparse.Namespace:
    """The first word is a command, or else a model for the editor."""
    commands = _commands()
    if argv and argv[0] in commands:
        return commands[argv[0]].parse_args(argv[1:])
    listing = "".join(f"\n  {name:<10}{parser.description}" for name, parser in commands.items())
    editor = _Parser(
        prog="onnxgraft", description="Open ONNX models in the editor.", epilog=f"commands:{listing}"
    )
    editor.set_defaults(run=pictures.editor)
    editor.add_argument("models", metavar="MODEL", nargs="*", type=Path)
    editor.add_argument(
        "--screenshot", metavar="OUT.png", type=Path, help="save a picture of the window and quit"
    )
    editor.add_argument("--version", action=_Version, nargs=0, help="show the version and quit")
    _add_flat(editor)
    if argv and argv[0].replace("-", "").isalpha() and argv[0][0] != "-" and not Path(argv[0]).exists():
        nearest = "".join(
            f" (did you mean {name}?)" for name in difflib.get_close_matches(argv[0], commands, 1)
        )
        editor.error(f"{argv[0]!r} is neither a command nor a file{nearest}")
    return editor.parse_intermixed_args(argv)
