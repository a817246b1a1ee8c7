"""Finding equal weights and functions. Their contents decide, never their names.

The host is the model being edited, and the guest is a model whose nodes are put into it.
"""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from onnxgraft.model.files.arrays import raw_elements
from onnxgraft.model.files.storage_plan import embed_external_data, raw_data
from onnxgraft.model.files.tensor_chunks import split_into_blocks
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.codec import encode, map_records
from onnxgraft.model.graph.constants import feedable_names, local_constants
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.function_calls import reachable_functions
from onnxgraft.model.graph.names import fixed_names
from onnxgraft.model.graph.records import Function, FunctionKey, Model, Node, Tensor
from onnxgraft.model.graph.sites import Site, all_sites, main_site
from onnxgraft.model.graph.types import element_info

_PREFIX_BYTES = 1024
_TRANSPOSED_ROWS = 256  # at a time


def find_shared_weights(site: Site, guest: Model, excluded: set[str]) -> dict[str, str]:
    """Map each of the guest's initializers to an equal constant of the host's graph, if there is one.

    Args:
        excluded: Values of the host that are about to be replaced, and so cannot be shared.
    """
    feedable = feedable_names(site)
    candidates: dict[tuple[int, tuple[int, ...]], list[tuple[str, Tensor]]] = {}  # by type and shape
    for name, weight in local_constants(site):
        if isinstance(weight, Tensor) and weight.byte_size and name not in feedable and name not in excluded:
            candidates.setdefault((weight.element, weight.dims), []).append((name, weight))
    must_keep_name = fixed_names(main_site(guest)) | {record.name for record in guest.graph.annotations}

    @cache
    def index_by_digest(element: int, dims: tuple[int, ...]) -> dict[object, str]:
        """Of equal constants, the first is named."""
        return {_digest(raw_data(tensor)): name for name, tensor in reversed(candidates[element, dims])}

    shared = {}
    for weight in guest.graph.initializers:
        if weight.name not in must_keep_name and (weight.element, weight.dims) in candidates:
            names, digest = index_by_digest(weight.element, weight.dims), _digest(raw_data(weight))
            if digest in names:
                shared[weight.name] = names[digest]
    return shared


def group_equal_tensors(tensors: Mapping[str, Tensor]) -> list[list[str]]:
    """Find the groups of two or more tensors with equal data. All must have one type and shape."""
    groups = [list(tensors)] if len(tensors) > 1 else []
    for identify in (
        _read_prefix,
        _digest,
    ):  # most differ in their first bytes, so few are read whole
        by_digest: dict[object, list[str]] = {}
        for name in itertools.chain.from_iterable(groups):
            progress.check_cancelled()
            by_digest.setdefault(identify(raw_data(tensors[name])), []).append(name)
        groups = [group for group in by_digest.values() if len(group) > 1]
    return groups


def is_transpose_of(matrix: Tensor, table: Tensor) -> bool:
    """Whether each row of one matrix has the bits of that column of the other. Both are read in pieces."""
    import numpy as np

    width, spare_bits = divmod(element_info(table.element).bits, 8)
    if matrix.element != table.element or matrix.dims != table.dims[::-1] or spare_bits or not width:
        return False
    rows, columns = table.dims
    try:
        data, table_data = raw_elements(matrix), raw_elements(table)
        if next(wire.chunks(data), b"")[:width] != next(wire.chunks(table_data), b"")[:width]:
            return False
        digests = [hashlib.sha256() for _ in range(columns)]
        for block in split_into_blocks(table_data, _TRANSPOSED_ROWS * columns * width):
            progress.check_cancelled()
            transposed = np.frombuffer(block, f"V{width}").reshape(-1, columns).T.copy()
            for digest, column in zip(digests, transposed.view(np.uint8), strict=True):
                digest.update(column.data)
        pairs = zip(split_into_blocks(data, rows * width), digests, strict=True)
        return all(hashlib.sha256(row).digest() == digest.digest() for row, digest in pairs)
    except FileError:
        return False


def merge_functions(host: Model, guest: Model) -> tuple[Model, Model]:
    """Add the functions that the guest calls to the host, and return both models.

    A function that the host already has is not added again. One whose name the host uses for something else
    is renamed, and so are the guest's calls of it.
    """
    host_functions = {function.key: function for function in host.functions}
    called = reachable_functions(guest, [guest.graph])
    needed = {function.key: function for function in guest.functions if function.key in called}
    equal = {
        key
        for key in needed.keys() & host_functions.keys()
        if _function_digest(needed[key]) == _function_digest(host_functions[key])
    }
    # Two functions with equal bodies do the same only if all that they call is equal too.
    shared = {key for key in equal if reachable_functions(guest, [needed[key]]) <= equal}
    # The host's custom operators count as taken, or its nodes of them would turn into calls.
    taken = {*host_functions, *(node.key for site in all_sites(host) for node in site.graph.nodes)}
    new_names = _number_functions(sorted((needed.keys() & taken) - shared), [*taken, *needed])

    def rename_call(node: Node) -> Node:
        return replace(node, op_type=new_names[node.key]) if node.key in new_names else node

    guest = map_records(guest, Node, rename_call)
    added = [
        replace(function, name=new_names[function.key]) if function.key in new_names else function
        for function in guest.functions
        if function.key in needed and function.key not in shared
    ]
    if added:
        host = replace(host, functions=(*host.functions, *added))
    return host, guest


def _number_functions(keys: list[FunctionKey], in_use: list[FunctionKey]) -> dict[FunctionKey, str]:
    """Choose a numbered name for each function, which nothing in any domain has."""
    used_names = {name for _, name, _ in in_use}
    new_names = {}
    for key in keys:
        candidates = (f"{key[1]}_{number}" for number in itertools.count(1))
        new_names[key] = next(name for name in candidates if name not in used_names)
        used_names.add(new_names[key])
    return new_names


def _function_digest(function: Function) -> object:
    try:
        return _digest(encode(embed_external_data(Model(functions=(function,))).functions[0]))
    except FileError:
        return object()


def _digest(data: wire.Body) -> object:
    """Hash the data. Data that cannot be read gives a digest that equals no other."""
    digest = hashlib.sha256()
    try:
        for chunk in wire.chunks(data):
            digest.update(chunk)
    except FileError:
        return object()
    return digest.digest()


def _read_prefix(data: bytes | wire.Payload) -> object:
    """The start of the data. If it cannot be read, the result equals no other."""
    try:
        return data[:_PREFIX_BYTES] if isinstance(data, bytes) else data.read_start(_PREFIX_BYTES)
    except FileError:
        return object()
