"""The command line's grammar."""

import argparse
import difflib
from pathlib import Path
from typing import NoReturn

from onnxgraft.cli import diffing, editing, jobs, pictures, replacing, reports, running
from onnxgraft.cli.grammar import Grammar, Parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        from importlib.metadata import version  # too slow for every start

        print(f"onnxgraft {version('onnxgraft')}")
        parser.exit()


def _commands() -> dict[str, Parser]:
    grammar = Grammar()
    _declare(grammar)
    for family in (jobs, running, diffing, replacing):
        family.declare(grammar)
    return grammar.commands


def _declare(grammar: Grammar) -> None:
    info = grammar.command("info", reports.info, "Show inputs, outputs, opsets, operator counts and weights.")
    info.add_argument("--json", action="store_true")

    grammar.writing("save", editing.save, "Save; the extension picks binary or a text format.", scoped=False)

    render = grammar.command(
        "render", pictures.render, "Draw the graph as .png, .svg or .pdf, or write geometry as .json."
    )
    render.add_argument("-o", dest="out", metavar="OUT", type=Path, required=True)
    render.add_argument("--scope", help="draw this body or function instead of the main graph")
    _add_flat(render)

    rename = grammar.writing(
        "rename", editing.rename, "Rename values and nodes, all at once, so two names can swap."
    )
    rename.add_pairs("--value", "OLD", "NEW", "rename a value")
    rename.add_pairs("--node", "OLD", "NEW", "rename a node")

    rename.add_argument(
        "--pattern", nargs=2, metavar=("REGEX", "NEW"), help="rename every value that matches"
    )
    rename.add_argument("--only", choices=("inputs", "outputs"), help="limit --pattern to these")
    rename.add_argument("--dry-run", action="store_true", help="print the renames and write nothing")

    delete = grammar.writing("delete", editing.delete, "Delete nodes.")
    delete.add_argument("--node", nargs="+", action="extend", required=True, help="its name, or an output's")
    delete.add_argument("--reconnect", action="store_true", help="its readers read its data input instead")
    delete.add_argument("--with-weights", action="store_true", help="also remove weights that only it read")

    check = grammar.command(
        "check", reports.check, "List problems. The exit status is 1 if there are errors."
    )
    check.add_argument("--json", action="store_true")

    grammar.writing("repair", editing.repair, "Apply every repair that cannot change results.")

    sort = grammar.writing("sort", editing.sort, "Put nodes in a stable topological order, in every scope.")
    sort.add_list("--last", "OP", "run these operators as late as they can")

    expose = grammar.writing("expose", editing.expose, "Make values model outputs.")
    expose.add_list("--value", "NAME", "a value to make an output")
    expose.add_pairs("--as", "VALUE", "NAME", "add an output of this name for the value")
    expose.add_pairs("--type", "VALUE", "TYPE", "such as float32[1,3], where inference finds none")

    outputs = grammar.writing("outputs", editing.outputs, "Remove or reorder outputs.")
    outputs.add_list("--keep", "NAME", "keep just these, in this order")
    outputs.add_list("--remove", "NAME", "remove these")

    extract = grammar.writing(
        "extract", editing.extract, "Keep the part between cut points, or make it a function."
    )
    extract.add_list("--input", "VALUE", "stop here, and make it an input")
    extract.add_list("--output", "VALUE", "by default, the model's outputs")
    extract.add_argument(
        "--keep-state", action="store_true", help="keep the outputs that the kept nodes compute"
    )
    extract.add_argument(
        "--as-function", metavar="NAME", help="write the whole model, with the part as a call"
    )
    extract.add_pairs("--type", "VALUE", "TYPE", "such as float32[1,3], where none can be found")

    inline = grammar.writing(
        "inline", editing.inline, "Inline functions, operators' definitions or a branch of an If."
    )
    inline.add_list("--function", "NAME", "every call of it; with no option, all functions")
    inline.add_list("--call", "NODE", "just this call")
    inline.add_list("--expand", "OP", "replace this standard operator with its definition")
    inline.add_pairs("--branch", "NODE", "then|else", "put this branch in place of the If")

    insert = grammar.writing("insert", editing.insert, "Inline the model GUEST in MODEL.")
    insert.add_argument("guest", metavar="GUEST", type=Path)
    insert.add_pairs("--feed", "GUEST_INPUT", "HOST_VALUE", "what a guest input reads")
    insert.add_pairs("--replace", "HOST_VALUE", "GUEST_OUTPUT", "what the value's readers read instead")
    insert.add_argument(
        "--prefix", default="", help="for the guest's inner names; by default, its graph's name"
    )


def _add_flat(parser: Parser) -> None:
    parser.add_argument("--flat", action="store_true", help="draw every node, without groups")


def parse(argv: list[str]) -> argparse.Namespace:
    """The first word is a command, or else a model for the editor."""
    commands = _commands()
    if argv and argv[0] in commands:
        return commands[argv[0]].parse_args(argv[1:])
    listing = "".join(f"\n  {name:<10}{parser.description}" for name, parser in commands.items())
    editor = Parser(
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
