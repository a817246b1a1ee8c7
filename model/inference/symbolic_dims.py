"""Sizes that are not known as numbers: polynomials in symbols, with floor division.

Every operation gives its result in one normal form, so sizes that were reached in different ways compare
equal: halving `H` twice is `H//4`. A result without symbols is a plain `int`. `dim_bounds.py` adds minimum,
maximum and broadcasting.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

# Past these, an expression helps nobody, and a symbol takes its place.
_MAX_TERMS, _MAX_TEXT = 12, 120
DIGEST_LENGTH = 8  # hexadecimal digits at the end of an invented symbol
_remembered = lru_cache(4096, typed=True)  # layer after layer does the same arithmetic


class Origin(IntEnum):
    """Where a symbol comes from. An expression has the highest origin among its symbols."""

    MODEL = 0  # the model's inputs name it
    UNNAMED_INPUT = 1  # it is invented for an axis of an input that has no name
    INVENTED = 2  # it is invented for a size that a node decides, such as the count of a NonZero
    ITERATION = 3  # it is invented inside a loop, and may differ from one iteration to the next
    LOST = 4  # inference has lost track of the value, and knows only the rank that the file declares


@dataclass(frozen=True, slots=True)
class Atom:
    """A factor that cannot be multiplied out: a symbol, or a function of other sizes."""

    function: str  # "" for a symbol; else "//", "min", "max" or "broadcast"
    operands: tuple[Size, ...]
    text: str
    origin: Origin
    is_signed: bool = False  # false where it plainly cannot be negative, as a symbol for a size cannot

    def __hash__(self) -> int:
        return hash(self.text)


Monomial: TypeAlias = tuple[Atom, ...]
Coefficient: TypeAlias = int | Fraction


@dataclass(frozen=True, slots=True)
class SymbolicDim:
    """A sum of monomials. A coefficient is a fraction only where the whole is known to divide evenly."""

    terms: tuple[tuple[Monomial, Coefficient], ...]
    text: str = field(compare=False)
    origin: Origin = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __add__(self, other: Size) -> Size:
        return _add(self, other)

    def __mul__(self, other: Size | Fraction) -> Size:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        return _floor_divide(self, divisor)

    def __rfloordiv__(self, dividend: Size) -> Size:
        return _floor_divide(dividend, self)


Size: TypeAlias = int | SymbolicDim


def symbol(name: str, origin: Origin = Origin.MODEL, *, is_signed: bool = False) -> SymbolicDim:
    return from_atom(Atom("", (), name, origin, is_signed))


def invent_symbol(hint: str, key: object, origin: Origin, *, is_signed: bool = False) -> SymbolicDim:
    """A symbol that is the same for the same `key`, in any process."""
    digest = zlib.crc32(ascii(key).encode())
    return symbol(f"{hint}_{digest:08x}", max(origin, Origin.INVENTED), is_signed=is_signed)


def opaque_function(hint: str, *operands: Size | float, is_signed: bool = False) -> SymbolicDim:
    """A symbol for a size that follows from these operands, in a way that no expression says."""
    origin = max(origin_of(operand) for operand in operands)
    return invent_symbol(hint, operands, origin, is_signed=is_signed)


def origin_of(size: Size | float) -> Origin:
    return size.origin if isinstance(size, SymbolicDim) else Origin.MODEL


def is_fixed(sizes: Iterable[Size | None]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def ceil_divide(dividend: Size, divisor: int) -> Size:
    return (dividend + (divisor - 1)) // divisor


def exact_divide(dividend: Size, divisor: Size) -> Size | None:
    """The quotient of a division that is known to leave no remainder; None if no polynomial says it."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    if divisor == 0:
        return None
    leading, factor = max(terms_of(divisor).items(), key=_degree)
    quotient: Size = 0
    for _ in range(_MAX_TERMS):
        if dividend == 0:
            return quotient if isinstance(quotient, int) or any(terms_of(quotient)) else None
        monomial, coefficient = max(terms_of(dividend).items(), key=_degree)
        rest = _cancel(monomial, leading)
        if rest is None:
            return None
        step = from_terms({rest: Fraction(coefficient) / factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def denominator_of(size: Size) -> int:
    """The least factor that makes all coefficients whole."""
    return math.lcm(*(coefficient.denominator for coefficient in terms_of(size).values()))


def terms_of(size: Size | Fraction) -> dict[Monomial, Coefficient]:
    if isinstance(size, SymbolicDim):
        return dict(size.terms)
    return {(): size} if size else {}


def atom_of(size: Size) -> Atom | None:
    """The atom that a size consists of, if it is nothing more."""
    if isinstance(size, SymbolicDim) and len(size.terms) == 1:
        monomial, coefficient = size.terms[0]
        if len(monomial) == 1 and coefficient == 1:
            return monomial[0]
    return None


def atoms_in(size: Size) -> set[Atom]:
    return {atom for monomial in terms_of(size) for atom in monomial}


def lone_atoms(size: Size) -> Iterator[tuple[Atom, Coefficient]]:
    """The atoms that are a whole term of the sum, with their coefficients."""
    for monomial, coefficient in terms_of(size).items():
        if len(monomial) == 1:
            yield monomial[0], coefficient


def from_atom(atom: Atom) -> SymbolicDim:
    return SymbolicDim((((atom,), 1),), atom.text, atom.origin)


def from_terms(sums: Mapping[Monomial, Coefficient]) -> Size:
    terms = [
        (monomial, int(coefficient) if coefficient.denominator == 1 else coefficient)
        for monomial, coefficient in sums.items()
        if coefficient
    ]
    if not terms:
        return 0
    if len(terms) == 1 and not terms[0][0] and isinstance(terms[0][1], int):
        return terms[0][1]
    terms.sort(key=lambda term: (-len(term[0]), [atom.text for atom in term[0]]))
    origin = max((atom.origin for monomial, _ in terms for atom in monomial), default=Origin.MODEL)
    size = SymbolicDim(tuple(terms), _sum_text(terms), origin)
    if len(terms) > _MAX_TERMS and denominator_of(size) == 1:
        return opaque_function("size", size, is_signed=True)
    return size


def apply_function(function: str, operands: Sequence[Size]) -> SymbolicDim:
    """The function as an atom, just as it is given."""
    text = _function_text(function, operands)
    signs = [_looks_signed(operand) for operand in operands]
    is_signed = function != "broadcast" and (all(signs) if function == "max" else any(signs))
    size = from_atom(Atom(function, tuple(operands), text, max(map(origin_of, operands)), is_signed))
    return opaque_function("size", size, is_signed=True) if len(text) > _MAX_TEXT else size


def rename_symbols(sizes: Sequence[Size], names: Mapping[Atom, Atom]) -> tuple[Size, ...]:
    """The sizes with other invented symbols, which have the same origins and sort in the same order."""
    renamed = list(sizes)
    for place, size in enumerate(sizes):
        if isinstance(size, SymbolicDim) and size.origin >= Origin.INVENTED:
            terms = [(_rename_atoms(monomial, names), coefficient) for monomial, coefficient in size.terms]
            renamed[place] = SymbolicDim(tuple(terms), _sum_text(terms), size.origin)
    return tuple(renamed)


def _rename_atoms(monomial: Monomial, names: Mapping[Atom, Atom]) -> Monomial:
    atoms = []
    for atom in monomial:
        if atom.function:
            operands = rename_symbols(atom.operands, names)
            text = _function_text(atom.function, operands)
            atoms.append(Atom(atom.function, operands, text, atom.origin, atom.is_signed))
        else:
            atoms.append(names.get(atom, atom))
    return tuple(atoms)


@_remembered
def _add(size: SymbolicDim, other: Size) -> Size:
    sums = terms_of(size)
    for monomial, coefficient in terms_of(other).items():
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return from_terms(sums)


@_remembered
def _multiply(size: SymbolicDim, other: Size | Fraction) -> Size:
    sums: dict[Monomial, Coefficient] = {}
    for left, first in size.terms:
        for right, second in terms_of(other).items():
            monomial = tuple(sorted(left + right, key=_text_of))
            sums[monomial] = sums.get(monomial, 0) + first * second
    return from_terms(sums)


@_remembered
def _floor_divide(dividend: Size, divisor: Size) -> Size:
    if isinstance(divisor, SymbolicDim):
        exact = exact_divide(dividend, divisor)
        if exact is not None and denominator_of(exact) == 1:
            return exact
        return apply_function("//", (dividend, divisor))
    if divisor == 0:
        raise ZeroDivisionError
    scale = denominator_of(dividend) * (1 if divisor > 0 else -1)
    dividend, divisor = dividend * scale, divisor * scale

    # What divides evenly stands outside the floor: (2*a + b + 3)//2 is a + 1 + (b + 1)//2.
    terms = {monomial: int(coefficient) for monomial, coefficient in terms_of(dividend).items()}
    carry, constant = divmod(terms.pop((), 0), divisor)
    whole = from_terms({monomial: n // divisor for monomial, n in terms.items() if n % divisor == 0})
    rest = {monomial: n for monomial, n in terms.items() if n % divisor}
    if not rest:
        return whole + carry
    common = math.gcd(divisor, *rest.values())
    reduced = from_terms({monomial: n // common for monomial, n in rest.items()}) + constant // common
    return whole + carry + _floor_of_remainder(reduced, divisor // common)


def _floor_of_remainder(dividend: Size, divisor: int) -> Size:
    if next(iter(terms_of(dividend).values())) < 0:
        return -ceil_divide(-dividend, divisor)
    for atom, coefficient in lone_atoms(dividend):
        if coefficient != 1:
            continue
        others = dividend - from_atom(atom)
        if atom.function == "//" and isinstance(inner := atom.operands[1], int):
            return (atom.operands[0] + others * inner) // (inner * divisor)
        if atom.function in ("min", "max") and isinstance(others, int):
            operands = [(operand + others) // divisor for operand in atom.operands]
            if atom.function == "max" and operands[1:] == [0] and not _looks_signed(operands[0]):
                return operands[0]
            return apply_function(atom.function, operands)
    return apply_function("//", (dividend, divisor))


def _looks_signed(size: Size) -> bool:
    terms = terms_of(size).items()
    return any(coefficient < 0 or any(atom.is_signed for atom in monomial) for monomial, coefficient in terms)


def _text_of(atom: Atom) -> str:
    return atom.text


def _degree(term: tuple[Monomial, Coefficient]) -> tuple[int, list[str]]:
    return len(term[0]), [atom.text for atom in term[0]]


def _cancel(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _sum_text(terms: Sequence[tuple[Monomial, Coefficient]]) -> str:
    """The text is a Python expression. `min` and `max` mean what they do there."""
    if len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] == 1:
        return terms[0][0][0].text
    denominator = math.lcm(*(coefficient.denominator for _, coefficient in terms))
    text = ""
    for monomial, coefficient in sorted(terms, key=lambda term: term[1] < 0):
        number = abs(int(coefficient * denominator))
        is_alone = len(monomial) == 1 and number == 1 and bool(text or coefficient > 0)
        factors = [_factor_text(atom, is_alone) for atom in monomial]
        if number != 1 or not factors:
            factors.insert(0, str(number))
        sign = (" + " if text else "") if coefficient > 0 else (" - " if text else "-")
        text += sign + "*".join(factors)
    if denominator == 1:
        return text
    return f"({text})/{denominator}" if len(terms) > 1 else f"{text}/{denominator}"


def _function_text(function: str, operands: Sequence[Size]) -> str:
    if function == "//":
        return f"{_bracket(operands[0], allows_product=True)}//{_bracket(operands[1])}"
    return f"{function}({', '.join(map(_operand_text, operands))})"


def _factor_text(atom: Atom, is_alone: bool) -> str:
    """A model's symbol can be any text, such as `past + 1`, and then needs brackets."""
    if atom.function == "//":
        return atom.text if is_alone else f"({atom.text})"
    is_word = atom.function or atom.text.replace(".", "_").isidentifier()
    return atom.text if is_word else f"({atom.text})"


def _operand_text(size: Size) -> str:
    atom = atom_of(size)
    return _factor_text(atom, is_alone=True) if atom else str(size)


def _bracket(size: Size, *, allows_product: bool = False) -> str:
    if atom := atom_of(size):
        return _factor_text(atom, is_alone=False)
    is_plain = isinstance(size, int) or (allows_product and len(size.terms) == 1)
    return str(size) if is_plain else f"({size})"
