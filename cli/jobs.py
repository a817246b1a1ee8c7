"""The commands that work on a whole model."""

from onnxgraft.cli.grammar import Grammar


def declare(grammar: Grammar) -> None:
    pass
