"""Short names for symbolic sizes, as on wires: `H/2` for `(height + 1)//2`.

A short name leaves out padding and rounding. It is unambiguous within one model: sizes that would read alike
are told apart by primes, and one that is long or depends on data gets a number.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction

from onnxgraft.model.inference.symbolic_dims import (
    Atom,
    Size,
    SymbolicDim,
    apply_function,
    atom_of,
    denominator_of,
    exact_divide,
    from_atom,
    from_terms,
    product,
    terms_of,
)

_LONGEST_SYMBOL, _LONGEST_NAME = 5, 16  # characters
_USUAL = {"batch_size": "N", "height": "H", "width": "W", "num_channels": "C", "channels": "C"}
_INVENTED = re.compile(r"_[0-9a-f]{8}$")
_NO_LIMIT = 2**24  # exporters write such a bound for a Slice that goes to the end
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_PRIMES = ("", "′", "″", "‴")


def shorten_sizes(sizes: Sequence[SymbolicDim]) -> dict[SymbolicDim, str]:
    """A short name for each size. Of two that read alike, the earlier gets the plainer name."""
    numbers = (f"#{number}" for number in itertools.count(1))
    symbols = _shorten_symbols({atom.text for size in sizes for atom in _symbols_in(size)}, numbers)
    names: dict[SymbolicDim, str] = {}
    uses: Counter[str] = Counter()
    for size in sizes:
        name = _format(_approximate(size), symbols)
        is_number = name.lstrip("−").replace("/", "").isdigit()
        if not is_number and len(name) <= _LONGEST_NAME and uses[name] < len(_PRIMES):
            names[size] = name + _PRIMES[uses[name]]
            uses[name] += 1
        else:
            names[size] = next(numbers)
    return names


def _symbols_in(size: Size) -> Iterator[Atom]:
    for monomial, _ in size.terms if isinstance(size, SymbolicDim) else ():
        for atom in monomial:
            if not atom.function:
                yield atom
            for operand in atom.operands:
                yield from _symbols_in(operand)


def _shorten_symbols(symbols: set[str], numbers: Iterator[str]) -> dict[str, str]:
    short = {
        name: name for name in symbols - _USUAL.keys() if len(name) <= _LONGEST_SYMBOL and name.isidentifier()
    }
    taken = set(short)
    for name in sorted(symbols - taken, key=lambda name: (len(name), name)):
        stem = candidate = next(numbers) if _INVENTED.search(name) else _abbreviate(name)
        number = 1
        while candidate in taken:
            number += 1
            candidate = f"{stem}{number}"
        short[name] = candidate
        taken.add(candidate)
    return short


def _abbreviate(name: str) -> str:
    """`sequence_length` is `seq`, and `x_dim2` is `x₂`."""
    if name in _USUAL:
        return _USUAL[name]
    first = re.search(r"[^\W\d_]+", name)
    word = first[0] if first else "d"
    word = word if len(word) <= _LONGEST_SYMBOL else word[:3]
    axis = re.search(r"(?:dim_?|\.)(\d+)$", name)
    if axis:
        return word + axis[1].translate(_SUBSCRIPTS)
    # A symbol such as `past_length + 1` is a size of its own, and often the whole length.
    return word if re.fullmatch(r"[\w.]+", name) else f"{word}⁺"


def _approximate(size: Size) -> Size:
    """The size without its rounding, and without clamps that hardly ever apply."""
    if isinstance(size, int):
        return size
    if atom := atom_of(size):
        return _approximate_atom(atom) if atom.function else size
    result: Size = 0
    for monomial, coefficient in terms_of(size).items():
        result += product(map(_approximate_atom, monomial)) * from_terms({(): coefficient})
    return result


def _approximate_atom(atom: Atom) -> Size:
    if not atom.function:
        return from_atom(atom)
    operands = [_approximate(operand) for operand in atom.operands]
    if atom.function == "//":
        dividend, divisor = operands
        quotient = exact_divide(dividend, divisor)
        if isinstance(divisor, int) and divisor:
            quotient = dividend * from_terms({(): Fraction(1, divisor)})
        return apply_function("//", operands) if quotient is None else quotient
    last = operands[-1]
    if isinstance(last, int) and (last in (0, 1) if atom.function == "max" else last >= _NO_LIMIT):
        operands.pop()
    distinct = list(dict.fromkeys(operands))
    if len(distinct) == 1:
        return distinct[0]
    return from_atom(atom) if tuple(distinct) == atom.operands else apply_function(atom.function, distinct)


def _format(size: Size, symbols: dict[str, str]) -> str:
    """Beside a fraction of a symbol, a constant is taken for padding and left out."""
    if lone := atom_of(size):
        return _format_atom(lone, symbols)
    if isinstance(size, int):
        return str(size).replace("-", "−")
    terms = terms_of(size)
    if denominator_of(size) > 1 and len(terms) > 1:
        terms.pop((), None)
    text = ""
    for monomial, coefficient in sorted(terms.items(), key=lambda term: term[1] < 0):
        factors = [_format_atom(atom, symbols) for atom in monomial]
        if abs(coefficient.numerator) != 1 or not factors:
            factors.insert(0, str(abs(coefficient.numerator)))
        text += "−" if coefficient < 0 else "+" if text else ""
        text += "·".join(factors) + (f"/{coefficient.denominator}" if coefficient.denominator > 1 else "")
    return text


def _format_atom(atom: Atom, symbols: dict[str, str]) -> str:
    if not atom.function:
        return symbols.get(atom.text, atom.text)
    operands = [_format(operand, symbols) for operand in atom.operands]
    if atom.function == "//":
        return "/".join(f"({operand})" for operand in operands)
    return f"{atom.function}({','.join(operands)})"
