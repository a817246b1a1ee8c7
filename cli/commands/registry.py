"""The argument parser, and the registry to which each family of commands adds its own."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from onnxgraft.cli import run_options
from onnxgraft.model.graph.errors import FileError

Run = Callable[[argparse.Namespace], int | None]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1,3,224,224 is a value, not a flag

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"onnxgraft: {message}. See `{self.prog} --help`.\n")

    def add_output(self, flag: str, item: str, about: str, *, required: bool = False) -> None:
        """Add the flag for the file that the command writes. Its value is `arguments.out`."""
        self.add_argument(
            flag, dest="out", metavar=item, type=self._parse_output, required=required, help=about
        )

    def _parse_output(self, text: str) -> Path:
        from onnxgraft.model.files.atomic import output_path

        try:
            return output_path(text)
        except FileError as error:
            self.exit(2, f"onnxgraft: {error}\n")

    def add_list(self, flag: str, item: str, about: str) -> None:
        self.add_argument(flag, metavar=item, nargs="+", action="extend", default=[], help=about)

    def add_pairs(self, flag: str, first: str, second: str, about: str) -> None:
        self.add_argument(flag, metavar=(first, second), nargs=2, action="append", default=[], help=about)


def protect_inputs(run: Run) -> Run:
    """Make a command refuse to write over a file that it reads. Only a model may replace MODEL."""

    def run_guarded(arguments: argparse.Namespace) -> int | None:
        if out := getattr(arguments, "out", None):
            refuse_overwriting_input(arguments, out)
        return run(arguments)

    return run_guarded


def refuse_overwriting_input(arguments: argparse.Namespace, out: Path) -> None:
    for path in _input_files(arguments) if out.exists() else ():
        if os.path.exists(path) and out.samefile(path):  # noqa: PTH110 - typed values can be too long
            raise FileError(f"Cannot write {out}: this command reads it. Choose another name.")


def _input_files(arguments: argparse.Namespace) -> list[str | Path]:
    given = vars(arguments)
    written = ("out", "model") if given.get("may_replace_model") else ("out",)
    paths = [value for name, value in given.items() if isinstance(value, Path) and name not in written]
    return [*paths, *given.get("models", ()), *(values for _, values in given.get("feed", ()))]


def _check_verify_flags_first(run: Run) -> Run:
    """Make a command refuse bad flags of --verify before it edits, which can take long."""

    def run_checked(arguments: argparse.Namespace) -> int | None:
        if run_options.asks_to_verify(arguments):
            run_options.read_verify_options(arguments)
        return run(arguments)

    return run_checked


class Commands:
    """The parser of each command. A command is a function that gives the exit status, or None for 0."""

    def __init__(self) -> None:
        self.parsers: dict[str, Parser] = {}

    def add(self, name: str, run: Run, about: str, *, files: str = "MODEL") -> Parser:
        """Add a command. `files` names its positional arguments: MODEL is found as `arguments.model`."""
        parser = self.parsers[name] = Parser(prog=f"onnxgraft {name}", description=about)
        parser.set_defaults(run=protect_inputs(run))
        for file in files.split():
            parser.add_argument(file.lower(), metavar=file, type=Path)
        return parser

    def add_whole_model(
        self, name: str, run: Run, about: str, *, files: str = "MODEL", scoped: bool = False
    ) -> Parser:
        """Add a command that refuses to write a model that it has made unsound, unless given --force."""
        parser = self.add_writing(name, run, about, files=files, scoped=scoped)
        parser.add_argument("--force", action="store_true", help="write the result even if it has new errors")
        return parser

    def add_writing(
        self, name: str, run: Run, about: str, *, files: str = "MODEL", scoped: bool = True
    ) -> Parser:
        """Add a command that writes a model. With `scoped`, it takes --scope."""
        parser = self.add_verifying(name, run, about, files=files)
        parser.add_output("-o", "OUT", "may be MODEL", required=True)
        parser.set_defaults(may_replace_model=True)
        if scoped:
            parser.add_argument("--scope", help="the body or function in which to look for names")
        return parser

    def add_verifying(self, name: str, run: Run, about: str, *, files: str = "MODEL") -> Parser:
        """Add a command with the flags that say how its results are verified and stored, but not where."""
        parser = self.add(name, _check_verify_flags_first(run), about, files=files)
        storage = parser.add_mutually_exclusive_group()
        for flag, external, text in (
            ("--external-data", True, "put weights of 1 KiB or more in OUT.data"),
            ("--embed", False, "put all weights inside OUT"),
        ):
            storage.add_argument(flag, dest="external_data", action="store_const", const=external, help=text)
        parser.add_argument(
            "--verify",
            action="store_true",
            help="compare the result with MODEL, and write it only if it passes",
        )
        run_options.add_runtime_flags(parser)
        run_options.add_comparison_flags(parser)
        return parser
