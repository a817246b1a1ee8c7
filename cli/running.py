"""The commands that run models."""

from onnxgraft.cli.grammar import Grammar


def declare(grammar: Grammar) -> None:
    pass
