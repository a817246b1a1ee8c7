"""Pairing the layers of two models across conversions, fusions and renames.

Names and structure propose twins, and the numbers decide. A Conv that has absorbed its BatchNormalization
looks like the old Conv, but computes what the BatchNormalization did, and only its numbers show that.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from onnxgraft.model.verification.layer_noise import NoiseScreen, NoiseTally
from onnxgraft.model.verification.layer_outputs import LayerOutput

# Numbers alone pair two outputs if they agree this much better, in dB, than chance and than a proposed twin.
_MARGIN = 10.0
_MAX_ABSORBED = 4  # nodes in a row, such as a bias, a norm, a sum and an activation


class LayerPair(NamedTuple):
    first: LayerOutput
    second: LayerOutput


class _Candidate(NamedTuple):
    snr: float
    first: LayerOutput
    second: LayerOutput


def pair_layers(
    firsts: Sequence[LayerOutput], seconds: Sequence[LayerOutput], new_names: Mapping[str, str]
) -> list[LayerPair]:
    """The second model's outputs that have a twin, in their order. No output is in two pairs.

    Args:
        new_names: For values of the first model, the names that their twins seem to have in the second.
    """
    chosen: dict[LayerOutput, _Candidate] = {}  # by the second model's output
    taken: set[LayerOutput] = set()
    for candidate in _best_first(_propose(firsts, seconds, new_names)):
        if candidate.second not in chosen and candidate.first not in taken:
            chosen[candidate.second] = candidate
            taken.add(candidate.first)

    # Only outputs that are left over: a layer that forgets its work must not pair with the one before it.
    left_over = [first for first in firsts if first not in taken]
    recognized: set[LayerOutput] = set()
    candidates = chain(_recognize(left_over, seconds, chosen), _find_absorbed(left_over, chosen.values()))
    for candidate in _best_first(candidates):
        if candidate.second not in recognized and candidate.first not in recognized:
            chosen[candidate.second] = candidate
            recognized |= {candidate.first, candidate.second}
    return [LayerPair(chosen[second].first, second) for second in seconds if second in chosen]


def _best_first(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.snr)


def _propose(
    firsts: Sequence[LayerOutput], seconds: Sequence[LayerOutput], new_names: Mapping[str, str]
) -> Iterator[_Candidate]:
    """The outputs that share a value's name, then a place in the structure, then a node's name."""
    by_name = {name: first for first in firsts for name in first.aliases}
    by_structure = {new_names[name]: first for name, first in by_name.items() if name in new_names}
    by_node = {first.node.name: first for first in reversed(firsts) if first.node.name}
    proposed = [
        (table.get(name), second)
        for table in (by_name, by_structure)
        for second in seconds
        for name in second.aliases
    ]
    # onnxruntime's quantizer adds these endings.
    proposed += [(by_name.get(second.name.removesuffix("_quantized")), second) for second in seconds]
    proposed += [(by_node.get(second.node.name.removesuffix("_quant")), second) for second in seconds]
    for first, second in dict.fromkeys(proposed):
        if first and _are_comparable(first, second):
            yield _compare(first, second)


def _recognize(
    firsts: Sequence[LayerOutput], seconds: Sequence[LayerOutput], chosen: Mapping[LayerOutput, _Candidate]
) -> Iterator[_Candidate]:
    """The outputs whose numbers agree clearly better than those of the pairs that were chosen."""
    by_shape = defaultdict(list)
    for first in firsts:
        elements = first.sketch.elements
        if first.is_real and (elements != elements[:1]).any():  # equal elements agree by chance
            by_shape[first.sketch.shape].append(first)
    screens = {
        shape: NoiseScreen([first.decode(first.sketch.elements) for first in alike])
        for shape, alike in by_shape.items()
    }
    for second in seconds:
        needed = _MARGIN + max(chosen[second].snr if second in chosen else 0, 0)
        shape = second.sketch.shape
        if second.is_real and needed < math.inf and shape in screens:
            near = screens[shape].find_near(second.decode(second.sketch.elements), needed)
            candidates = (_compare(by_shape[shape][position], second) for position in near)
            yield from (candidate for candidate in candidates if candidate.snr >= needed)


def _find_absorbed(firsts: Sequence[LayerOutput], chosen: Iterable[_Candidate]) -> Iterator[_Candidate]:
    """The outputs that follow a chosen one and agree better at all, since a fusion is likely there."""
    by_input = defaultdict(list)
    for first in firsts:
        for name in first.node.inputs:
            by_input[name].append(first)
    for snr, first, second in chosen:
        twin = first
        for _ in range(_MAX_ABSORBED):
            readers = {reader for name in twin.aliases for reader in by_input[name]}
            if len(readers) != 1:
                break
            twin = readers.pop()
            if _are_comparable(twin, second) and (candidate := _compare(twin, second)).snr > snr:
                yield candidate


def _are_comparable(first: LayerOutput, second: LayerOutput) -> bool:
    return (first.sketch.shape, first.is_real) == (second.sketch.shape, second.is_real)


def _compare(first: LayerOutput, second: LayerOutput) -> _Candidate:
    tally = NoiseTally()
    tally.add(first.decode(first.sketch.elements), second.decode(second.sketch.elements))
    return _Candidate(tally.snr, first, second)
