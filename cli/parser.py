"""Parsing the command line. Each family of commands in `commands/` declares its own flags."""

import argparse
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from onnxgraft.cli.commands import editor
from onnxgraft.cli.commands.registry import Commands, Parser

# The modules of `commands/`, in the order of the help. Only those that are needed are imported.
_FAMILIES = (
    "inspect", "check", "render", "edit", "split", "passes", "rules", "run", "targets", "legalize", "diff",
    "replace", "recipe",
)  # fmt: skip


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        from importlib.metadata import version  # too slow for every start

        print(f"onnxgraft {version('onnxgraft')}")
        parser.exit()


class _EditorParser(Parser):
    """The parser of plain `onnxgraft`, whose help lists the commands."""

    def __init__(self) -> None:
        super().__init__(prog="onnxgraft", description="Open ONNX models in the editor.")
        editor.declare(self)
        self.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and quit")

    def format_help(self) -> str:
        commands = command_parsers()
        width = max(map(len, commands))
        rows = (f"\n  {name:<{width}} {command.description}" for name, command in commands.items())
        self.epilog = f"commands:{''.join(rows)}"
        return super().format_help()


def command_parsers() -> dict[str, Parser]:
    return {name: parser for family in _FAMILIES for name, parser in _parsers_of(family).items()}


def parse(argv: list[str]) -> argparse.Namespace:
    """Parse the arguments of the command that the first word names. Without one, they are for the editor."""
    first_word = argv[0] if argv else ""
    if command := _find_command(first_word):
        return command.parse_args(argv[1:], argparse.Namespace(command=first_word))
    parser = _EditorParser()
    if _is_mistyped_command(first_word):
        import difflib

        nearest = difflib.get_close_matches(first_word, command_parsers(), 1)
        suggestion = f" (did you mean {nearest[0]}?)" if nearest else ""
        parser.error(f"{first_word!r} is neither a command nor a file{suggestion}")
    return parser.parse_intermixed_args(argv, argparse.Namespace(command=""))


def _find_command(word: str) -> Parser | None:
    """Import families until one has the command, beginning with the family of that name."""
    if not word.replace("-", "").isalnum() or word.startswith("-"):  # a flag, or the name of a file
        return None
    for family in sorted(_FAMILIES, key=lambda family: family != word):
        if parser := _parsers_of(family).get(word):
            return parser
    return None


def _parsers_of(family: str) -> dict[str, Parser]:
    commands = Commands()
    import_module(f"onnxgraft.cli.commands.{family}").declare(commands)
    return commands.parsers


def _is_mistyped_command(word: str) -> bool:
    return word.replace("-", "").isalpha() and not word.startswith("-") and not Path(word).exists()
