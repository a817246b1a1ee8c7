"""The module that a node was exported from, as its name or the PyTorch exporter's metadata states it."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise

from onnxgraft.model.graph.records import Node
from onnxgraft.model.operators.traits import Operators

ModulePath = tuple[str, ...]

MAX_DEPTH = 12
NAME_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_WORD = re.compile(r"[^.]+(?:\.\d+(?=\.|$))*")  # an index belongs to the word before it: layers.0
# Keras shows nesting only inside the names of its layers: conv2_block1_0_bn.
_BLOCK = re.compile(r"((?:block|stage|stack|layer)_?\d+[a-z]?|(?:conv|pool)\d+)_(?=[a-z]|\d+_)")
# Quantizers name these nodes after a weight, and the dots in a weight's name spell a different tree.
_NAMED_AFTER_A_WEIGHT = Operators(
    "QuantizeLinear DequantizeLinear com.microsoft::QuantizeLinear com.microsoft::DequantizeLinear"
)


def module_path_of(node: Node) -> ModulePath | None:
    """The path that the node states, without the node's own name. None if it states none."""
    for entry in node.metadata:
        if entry.key == NAME_SCOPES_KEY:
            return _from_scopes(entry.value.rpartition(",")[0])
    for name in (node.name, *node.outputs[:1]):
        if "/" in name:
            first_name = name.partition(";")[0]  # TensorFlow joins the names of fused nodes
            return _from_slashes(first_name.rpartition("/")[0])
    if "." not in node.name or node in _NAMED_AFTER_A_WEIGHT:
        return None
    return tuple(_WORD.findall(node.name)[:-1][:MAX_DEPTH]) or None


@lru_cache(1 << 14)
def _from_slashes(text: str) -> ModulePath:
    return tuple(filter(None, _BLOCK.sub(r"\1/", text).split("/")))[:MAX_DEPTH]


@lru_cache(1 << 14)
def _from_scopes(text: str) -> ModulePath | None:
    """Parse PyTorch's list of name scopes, in which each scope repeats the one around it.

    A list that does not start with the model's own empty scope is only a placeholder.
    """
    scopes = re.findall(r"'([^']*)'", text)
    if scopes[:1] != [""]:
        return None
    return tuple(inner.removeprefix(f"{outer}.") for outer, inner in pairwise(scopes))[:MAX_DEPTH]


def place_in_repeated_call(path: ModulePath, known: Collection[ModulePath]) -> ModulePath:
    """Move a path under the right call of a module that is called several times.

    PyTorch numbers only the last word of a path, so `a/b_2` belongs in `a_2` if that path is `known`.
    """
    number = path and re.search(r"_\d+$", path[-1])
    if not number:
        return path
    for depth in reversed(range(len(path) - 1)):
        outer = (*path[:depth], path[depth] + number[0])
        if outer in known:
            return (*place_in_repeated_call(outer, known), *path[depth + 1 :])
    return path


def common_prefix(paths: Collection[ModulePath]) -> ModulePath:
    """The innermost module that contains all these."""
    if len(paths) < 2:
        return next(iter(paths), ())
    first, last = min(paths), max(paths)  # what these two share, all share
    for depth, word in enumerate(first):
        if word != last[depth]:
            return first[:depth]
    return first
