"""The command that compares two models' structure."""

from onnxgraft.cli.grammar import Grammar


def declare(grammar: Grammar) -> None:
    pass
