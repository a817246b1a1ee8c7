"""Inferring a node from one that differed only in its invented symbols.

Where a rank or a size is unknown, as behind a mistake or a custom operator, each layer invents symbols of its
own and then does the same arithmetic with them.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxgraft.model.inference.abstract_value import AbstractValue
from onnxgraft.model.inference.infer_node import Outcome, infer_node
from onnxgraft.model.inference.operation import Operation
from onnxgraft.model.inference.symbolic_dims import (
    DIGEST_LENGTH,
    Atom,
    Origin,
    Size,
    SymbolicDim,
    rename_symbols,
)

_Symbols = dict[Atom, int]  # invented symbols, numbered in the order in which they were met
_INVENTED = Origin.INVENTED


class RenamingMemo:
    """Gives what `infer_node` does. It lasts for one pass through a model."""

    def __init__(self) -> None:
        self._precedents: dict[object, tuple[_Symbols, Outcome]] = {}

    def infer_node(self, op: Operation, inputs: Sequence[AbstractValue]) -> Outcome:
        symbols: _Symbols = {}
        patterns = [_value_pattern(value, symbols) for value in inputs]
        if not symbols or any(value.other for value in inputs):
            return infer_node(op, inputs)
        # Expressions are sorted by their text, so the symbols have to be in the same order too.
        texts = [symbol.text for symbol in symbols]
        key = op, *patterns, *map(sorted(texts).index, texts)
        if precedent := self._precedents.get(key):
            names = dict(zip(precedent[0], symbols, strict=True))
            outputs = [_rename(value, names) for value in precedent[1].outputs]
            return Outcome(tuple(outputs), None, precedent[1].is_disputed)
        outcome = infer_node(op, inputs)
        if _can_be_renamed(outcome, symbols):
            self._precedents[key] = symbols, outcome
        return outcome


def _can_be_renamed(outcome: Outcome, symbols: _Symbols) -> bool:
    """A mismatch may quote symbols, and a new symbol is made from the text of others."""
    all_symbols = dict(symbols)
    for value in outcome.outputs:
        _value_pattern(value, all_symbols)
    has_container = any(value.other for value in outcome.outputs)
    return not outcome.mismatch and not has_container and len(all_symbols) == len(symbols)


def _value_pattern(value: AbstractValue, symbols: _Symbols) -> object:
    """The value with numbers for its invented symbols. Those that are new are added to `symbols`."""
    element, dims, content, terms, *rest = value
    return element, dims and _patterns(dims, symbols), content, terms and _patterns(terms, symbols), *rest


def _patterns(sizes: Sequence[Size], symbols: _Symbols) -> tuple[object, ...]:
    patterns: list[object] = list(sizes)
    for place, size in enumerate(sizes):
        if isinstance(size, SymbolicDim) and size.origin >= _INVENTED:
            parts: list[object] = []
            for monomial, coefficient in size.terms:
                parts.append(coefficient)
                for atom in monomial:
                    parts.append(_atom_pattern(atom, symbols))
            patterns[place] = tuple(parts)
    return tuple(patterns)


def _atom_pattern(atom: Atom, symbols: _Symbols) -> object:
    if atom.origin < _INVENTED:
        return atom
    if atom.function:
        return atom.function, _patterns(atom.operands, symbols)
    return symbols.setdefault(atom, len(symbols)), atom.text[:-DIGEST_LENGTH], atom.origin, atom.is_signed


def _rename(value: AbstractValue, names: dict[Atom, Atom]) -> AbstractValue:
    element, dims, content, terms, *rest = value
    dims, terms = dims and rename_symbols(dims, names), terms and rename_symbols(terms, names)
    return AbstractValue._make((element, dims, content, terms, *rest))
