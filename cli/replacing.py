"""The commands that repeat edits."""

from onnxgraft.cli.grammar import Grammar


def declare(grammar: Grammar) -> None:
    pass
