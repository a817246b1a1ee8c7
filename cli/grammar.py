"""What commands are declared with."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

Run = Callable[[argparse.Namespace], int | None]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1,3,224,224 is a value, not a flag

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"onnxgraft: {message}. See `{self.prog} --help`.\n")

    def add_list(self, flag: str, item: str, about: str) -> None:
        self.add_argument(flag, metavar=item, nargs="+", action="extend", default=[], help=about)

    def add_pairs(self, flag: str, first: str, second: str, about: str) -> None:
        self.add_argument(flag, metavar=(first, second), nargs=2, action="append", default=[], help=about)


class Grammar:
    def __init__(self) -> None:
        self.commands: dict[str, Parser] = {}

    def command(self, name: str, run: Run, about: str, *, files: str = "MODEL") -> Parser:
        """`files` names the positional arguments, which are found under their names in lower case."""
        parser = self.commands[name] = Parser(prog=f"onnxgraft {name}", description=about)
        parser.set_defaults(run=run)
        for file in files.split():
            parser.add_argument(file.lower(), metavar=file, type=Path)
        return parser

    def writing(
        self, name: str, run: Run, about: str, *, files: str = "MODEL", scoped: bool = True
    ) -> Parser:
        """A command that writes a model."""
        parser = self.command(name, run, about, files=files)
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
