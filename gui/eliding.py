"""Shortening a label to a width. What it has in common with the labels around it goes first."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from onnxgraft.model.graph.formatting import make_printable

Measure = Callable[[str], float]
_MAX_LENGTH = 400  # characters; the middle of a longer text is never shown
# A word keeps its index and the marks after it, as in `layers.10/`, and PyTorch's ending for an output.
_WORD = re.compile(r"/?[^\W_]{1,20}(?:(?:_\d{1,9})?_output(?=_\d))?(?:[._ ]\d{1,9}(?![^\W_]))*[\W_]{0,3}|.")
_SHAPE = re.compile(r"(\w*)\[([^][]+ × [^][]+)\](.*)")
_QUOTED = re.compile(r"(?<!\w)'([^'\s]+)'")
_MIN_END = 4  # characters of a word whose start is left out
_MAX_QUOTED = 44  # characters of a name inside a sentence
_LAST_CHARACTER = chr(0x10FFFF)


def elide(text: str, width: float, measure: Measure = len, peers: Iterable[str] = ()) -> str:
    """Fit a text on one line, with an ellipsis for each stretch that is left out.

    The words that tell it from its `peers` stay longest, then its numbers and its ends. A shape keeps every
    axis. `peers` is read only if the text is too long.
    """
    if len(text) > _MAX_LENGTH:
        text = f"{text[: _MAX_LENGTH // 2]}…{text[-_MAX_LENGTH // 2 :]}"
    text = make_printable(text)

    def fits(candidate: str) -> bool:
        return measure(candidate) <= width

    if not text or fits(text):
        return text
    if (shape := _SHAPE.fullmatch(text)) and (short := next(filter(fits, _shorter_shapes(shape)), None)):
        return short
    return _drop_words(_WORD.findall(text), fits, sorted(map(make_printable, peers)))


def elide_quoted(sentence: str, others: Iterable[str] = ()) -> str:
    """Shorten the long names in quotes, so that they still differ from those here and in `others`."""
    if all(len(name) <= _MAX_QUOTED for name in _QUOTED.findall(sentence)):
        return sentence
    peers = [name for text in (sentence, *others) for name in _QUOTED.findall(text)]
    return _QUOTED.sub(lambda name: f"'{elide(name[1], _MAX_QUOTED, peers=peers)}'", sentence)


def _shorter_shapes(shape: re.Match[str]) -> Iterable[str]:
    """Ever shorter wordings of a type: without spaces, with its symbols cut, and then without its element."""
    element, dims, rest = shape[1], shape[2].split(" × "), shape[3]
    longest = max(map(len, dims))
    for prefix, suffix, shortest in ((element, rest, 8), (element, "", 5), ("", "", 2)):
        for length in range(max(longest, shortest), shortest - 1, -1):
            cut = (dim if len(dim) <= length or dim.isdigit() else f"{dim[: length - 1]}…" for dim in dims)
            yield f"{prefix}[{'×'.join(cut)}]{suffix}"


def _drop_words(words: list[str], fits: Callable[[str], bool], peers: Sequence[str]) -> str:
    """Keep the words that matter most, and then as many of their neighbours as there is room for."""
    first, *anchors = _rank_anchors(words, peers)
    kept = {first}
    if not fits(_join(words, kept)):
        return _cut_letters(words[first], fits)
    for position in anchors:
        if fits(_join(words, kept | {position})):
            kept.add(position)
    too_long = set[int]()
    while (
        beside := {near for at in kept for near in (at - 1, at + 1) if 0 <= near < len(words)}
        - kept
        - too_long
    ):
        for position in sorted(beside, reverse=True):
            (kept if fits(_join(words, kept | {position})) else too_long).add(position)
    for position in [position for position in anchors if position not in kept][:1]:
        for end in _ends_of(words[position]):
            if fits(short := _join([*words[:position], end, *words[position + 1 :]], kept | {position})):
                return short
    return _join(words, kept)


def _ends_of(word: str) -> Iterable[str]:
    """Ever shorter ends of a word that has an index. No number is cut."""
    if any(map(str.isdigit, word)):
        starts = range(1, len(word) - _MIN_END + 1)
        yield from (f"…{word[start:]}" for start in starts if not word[start - 1 : start + 1].isdigit())


def _rank_anchors(words: list[str], peers: Sequence[str]) -> list[int]:
    """The positions of the words to keep if at all possible, the most important first."""

    def count_starting(prefix: str) -> int:
        return bisect_left(peers, prefix + _LAST_CHARACTER) - bisect_left(peers, prefix)

    last, positions = len(words) - 1, range(len(words))
    alike = [len(peers), *map(count_starting, accumulate(words))]
    # Nearly any two labels differ in their first word, so that says little.
    telling = [at for at in positions[1:] if alike[at + 1] < alike[at]]
    numbered = [at for at in positions if any(map(str.isdigit, words[at]))]
    is_sentence = any(word.endswith(" ") for word in words)
    ends = [0, last] if is_sentence else [last]
    telling.sort(key=lambda at: (at not in numbered, -at))
    differs_at_start = [0] if alike[1] < alike[0] else []
    return list(dict.fromkeys([*telling, *ends, *numbered, *differs_at_start]))


def _join(words: list[str], kept: set[int]) -> str:
    return re.sub("[. ]?…+", "…", "".join(word if at in kept else "…" for at, word in enumerate(words)))


def _cut_letters(word: str, fits: Callable[[str], bool]) -> str:
    """Leave out the middle of a word. More of its end stays, where an index would be."""
    for count in range(len(word) - 1, 0, -1):
        head = count // 3
        if fits(short := f"{word[:head]}…{word[head - count :]}"):
            return short
    return "…"
