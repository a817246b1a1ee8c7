"""The pass that replaces nodes with their results, within a budget for the size of the model."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache, partial

from onnxgraft.model import worker
from onnxgraft.model.analysis.summary import summarize
from onnxgraft.model.edits.passes.driver import NodeFilter, PassDriver, any_node
from onnxgraft.model.edits.support.draft import Draft
from onnxgraft.model.files.arrays import from_array, to_array
from onnxgraft.model.files.storage_plan import embed_external_data
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.graph.attributes import attribute_items
from onnxgraft.model.graph.codec import decode, encode, filter_shared, replace_if_changed
from onnxgraft.model.graph.constants import (
    ANY_TYPE_CONSTANT_OPSET,
    constant_of,
    find_constant,
    make_constant_node,
)
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.function_calls import attribute_references, called_functions
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.names import fixed_names
from onnxgraft.model.graph.reachability import unused_nodes
from onnxgraft.model.graph.records import (
    Graph,
    Model,
    Node,
    Tensor,
    ValueInfo,
)
from onnxgraft.model.graph.sites import Site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import element_info, fixed_shape
from onnxgraft.model.inference import node_queries
from onnxgraft.model.inference.infer import Inference
from onnxgraft.model.operators.element_types import INT64

MIN_GROWTH = 4096  # bytes that folded constants may add to any model
_GROWTH_SHARE = 0.02  # of the weights' bytes, which they may add
_FREE_BYTES = 256  # a constant of this size takes little more room than the nodes that made it
_UNKNOWN_BYTES = 2**62  # more than any budget
_MAX_EVALUATED_BYTES = 1 << 30  # of the weights in one evaluation
# An intermediate value of an evaluation may take this many bytes, or this many times its weights.
_MIN_WORKSPACE, _WORKSPACE_FACTOR = 64 << 20, 2
_IR_VERSION = 10  # of the models that are evaluated


def growth_budget(model: Model) -> int:
    """The bytes that folded constants may add to a model."""
    return max(MIN_GROWTH, int(summarize(model).weight_bytes * _GROWTH_SHARE))


class ConstantFolder:
    """Folds constant nodes, and gives a Reshape a constant shape where one does the same.

    Args:
        budget: The bytes by which the model may grow, in all runs together.
    """

    def __init__(self, driver: PassDriver, budget: int) -> None:
        self._driver, self._budget = driver, budget
        self.refused_bytes: list[int] = []  # what each result would have added that was over the budget

    def run(self, may_change: NodeFilter = any_node) -> None:
        self._driver.run_pass(
            partial(self._fold_graph, self._driver.known.inference(), may_change), prune=True
        )

    def _fold_graph(self, inference: Inference, may_change: NodeFilter, site: Site) -> Model:
        """Go from the outputs to the inputs, so that only the last constant of each chain is made."""
        suspects = _find_suspects(inference, site)
        if not suspects:
            return site.model
        nodes, index = sort_topologically(site.graph).nodes, site.index
        draft = Draft(site, "folded", names=self._driver.names)
        freed_bytes, fixed = cache(partial(_bytes_freed_by, site, nodes)), fixed_names(site)
        was_unused = set(unused_nodes(index, fixed))
        lost_readers: Counter[str] = Counter()

        def release(names: Iterable[str]) -> None:
            """Note that a node no longer reads these values. Their producers may then be needless."""
            for name in names:
                lost_readers[name] += 1
                suspects.update(index.producers.get(name, ()))

        for node in filter(suspects.__contains__, progress.cancellable(nodes[::-1])):
            outputs = [
                name
                for name in writes(node)
                if name in fixed or len(index.readers.get(name, ())) > lost_readers[name]
            ]
            if not outputs:
                if node not in was_unused:  # one that was unused before stays, and so must what it reads
                    draft.remove(node)
                    release(reads(node))
                continue
            is_constant = inference.abstract(site.graph.id, outputs[0]).is_constant
            lacks_shape = _lacks_constant_shape(site, node)
            facts = inference.node_facts.get(node.id) if is_constant or lacks_shape else None
            if facts and facts.is_constant and not _transposes_embedding(site, node):
                growth = _growth(inference, site, outputs)
                growth -= freed_bytes()[node] if growth else 0
                if growth > self._budget:
                    self.refused_bytes.append(growth)
                results = _results(inference, site, node, outputs, fixed) if growth <= self._budget else []
                if results and may_change(site, node):
                    self._budget -= max(growth, 0)
                    self._replace_with_results(draft, node, results, fixed)
                    release(reads(node))
                    continue
            if facts and facts.target and lacks_shape and may_change(site, node):
                _give_constant_shape(draft, node, facts.target)
                release({node.inputs[1]} - {node.inputs[0]})
        return draft.close() if draft.changes_values else site.model

    def _replace_with_results(
        self, draft: Draft, node: Node, results: Sequence[Tensor], fixed: Collection[str]
    ) -> None:
        site = draft.site
        draft.remove(node)
        for result in results:
            tensor = self._driver.weights.store(site, result)
            # Before IR 4, an initializer would show among the inputs.
            avoids_initializer = site.model.lists_weights_as_inputs and _fits_constant(site, tensor.element)
            if tensor.name in fixed or avoids_initializer:
                draft.add(make_constant_node(tensor))
            else:
                draft.add_weight(tensor)


def _find_suspects(inference: Inference, site: Site) -> set[Node]:
    """The nodes that may be folded: those that make a constant, and Reshapes."""
    frames, producers = inference.frames.get(site.graph.id), site.index.producers
    if not frames:
        return set()
    constants = [name for name, value in frames[0].values.items() if value.is_constant]
    suspects = {node for name in constants for node in producers.get(name, ()) if not node.is_op("Constant")}
    return suspects.union(node for node in site.graph.nodes if node.op_type == "Reshape")


def _transposes_embedding(site: Site, node: Node) -> bool:
    """Whether the node transposes a table that a Gather reads too, so that folding would store that twice."""
    if not node.is_op("Transpose"):
        return False
    readers = (reader for outer in site.outward() for reader in outer.index.readers.get(node.inputs[0], ()))
    return any(reader.is_op("Gather") and reader.inputs[0] == node.inputs[0] for reader in readers)


def _growth(inference: Inference, site: Site, outputs: Sequence[str]) -> int:
    """The bytes that these values would add as constants."""
    sizes = (_byte_size(inference, site, name) for name in outputs)
    return sum(size for size in sizes if size > _FREE_BYTES)


def _results(
    inference: Inference, site: Site, node: Node, outputs: Sequence[str], fixed: Collection[str]
) -> list[Tensor]:
    """Compute these outputs of a constant node. Gives none if the node has to stay."""
    results = []
    for name in outputs:
        tensor = _compute(inference, site, node, name)
        if not tensor or not _can_hold(site, tensor.element, is_fixed=name in fixed):
            return []
        results.append(tensor)
    return results


def _lacks_constant_shape(site: Site, node: Node) -> bool:
    """Whether the node is a Reshape that computes its shape, in a graph that could hold a constant one."""
    if not node.is_op("Reshape") or len(node.inputs) != 2:
        return False
    return not find_constant(site, node.inputs[1]) and _can_hold(site, INT64, is_fixed=False)


def _give_constant_shape(draft: Draft, reshape: Node, shape: tuple[int, ...]) -> None:
    """Make a Reshape read this shape, in which 0 copies a size."""
    weight = replace_if_changed(_shape_tensor(shape), name=draft.names.take(f"{reshape.outputs[0]}_shape"))
    attributes = filter_shared(reshape.attributes, lambda attribute: attribute.name != "allowzero")
    draft.remove(reshape)
    draft.add_weight(weight)
    draft.add(replace_if_changed(reshape, inputs=(reshape.inputs[0], weight.name), attributes=attributes))


@lru_cache(maxsize=256)
def _shape_tensor(shape: tuple[int, ...]) -> Tensor:
    return from_array(shape)


def _fits_constant(site: Site, element: int) -> bool:
    """Whether a Constant node can hold this element type at the graph's opset."""
    is_float = element_info(element).name in ("float16", "float32", "float64")
    return is_float or (site.opset("") or 0) >= ANY_TYPE_CONSTANT_OPSET


def _can_hold(site: Site, element: int, *, is_fixed: bool) -> bool:
    """Whether a constant can stand here. One with a fixed name, such as an output, has to be a node."""
    return _fits_constant(site, element) or (site.allows_initializers and not is_fixed)


def _bytes_freed_by(site: Site, nodes: Sequence[Node]) -> dict[Node, int]:
    """For each node, the bytes of the weights that only it needs, directly or through other nodes."""
    index = site.index
    bytes_behind = {name: weight.byte_size for name, weight in index.weights.items()}
    freed = {}
    for node in nodes:
        weight = constant_of(node)
        if weight:
            freed[node] = weight.byte_size
        else:
            own = [
                name for name in reads(node) if len(index.readers[name]) == 1 and name not in index.outputs
            ]
            freed[node] = sum(bytes_behind.get(name, 0) for name in own)
        if len(node.outputs) == 1:
            bytes_behind[node.outputs[0]] = freed[node]
    return freed


def _byte_size(inference: Inference, site: Site, name: str) -> int:
    """The bytes that a value would take as a constant."""
    type_ = inference.types.inferred[site.graph.id].get(name)
    dims = fixed_shape(type_)
    if not type_ or not type_.tensor or dims is None:
        return _UNKNOWN_BYTES
    sized = Tensor(element=type_.tensor.element, dims=dims)
    return sized.byte_size or sized.count * _FREE_BYTES  # a string has no fixed width


def _compute(inference: Inference, site: Site, node: Node, name: str) -> Tensor | None:
    """The value of a constant node's output: the inferred one if that is exact, or else from a run."""
    inferred = inference.constant(site, name)
    if inferred and _is_exact(node, inferred):
        return inferred
    return _transpose_weight(site, node) or _evaluate(inference, site, name) or inferred


def _transpose_weight(site: Site, node: Node) -> Tensor | None:
    """The result of a Transpose of a weight. Exports have many large ones, and a run makes many copies."""
    weight = find_constant(site, node.inputs[0]) if node.is_op("Transpose") else None
    if not isinstance(weight, Tensor) or attribute_references([node]):
        return None
    order = node.attribute("perm")
    try:
        return from_array(
            to_array(weight).transpose(attribute_items(order) if order else None), node.outputs[0]
        )
    except FileError:  # its file is missing, or it is too large to read
        return None


def _is_exact(node: Node, inferred: Tensor) -> bool:
    """Whether a run gives the same. Inference rounds float16 after each node, and a run only at the end."""
    return element_info(inferred.element).name != "float16" or node.is_op("Cast")


def _evaluate(inference: Inference, site: Site, wanted: str) -> Tensor | None:
    """Run all that leads to a value. This serves where the weights are too large for inference to read."""
    model = _model_computing(inference, site, wanted)
    if model is None:
        return None
    try:
        data = worker.call(node_queries.evaluate_model, wire.to_bytes(encode(embed_external_data(model))))
    except (worker.WorkerError, FileError):  # a kernel or a weight's file is missing
        return None
    return replace_if_changed(decode(Tensor, data), name=wanted)


def _model_computing(inference: Inference, site: Site, wanted: str) -> Model | None:
    """A model without inputs that computes a value; None if there is none, or it would be too large."""
    nodes: dict[Node, None] = {}  # as an ordered set
    weights: dict[str, Tensor] = {}
    todo, largest_value = [(site, wanted)], 0
    while todo:
        reader, name = todo.pop()
        owner = reader.owner(name)
        producer = next(iter(owner.index.producers.get(name, ())), None) if owner else None
        weight = find_constant(reader, name)
        if owner and producer and not weight:
            inferred = inference.constant(owner, name)
            weight = inferred if inferred and _is_exact(producer, inferred) else None
        if isinstance(weight, Tensor):
            weights[name] = replace_if_changed(weight, name=name)
        elif not owner or not producer or attribute_references([producer]):
            return None  # the value differs between the calls of a function
        elif producer not in nodes:
            nodes[producer] = None
            largest_value = max(
                largest_value, *(_byte_size(inference, owner, made) for made in writes(producer))
            )
            todo += ((owner, read) for read in reads(producer))
    weight_bytes = sum(weight.byte_size for weight in weights.values())
    workspace = max(_MIN_WORKSPACE, _WORKSPACE_FACTOR * weight_bytes)
    if weight_bytes > _MAX_EVALUATED_BYTES or largest_value > workspace:
        return None
    computed = {name for node in nodes for name in writes(node)}
    initializers = tuple(weight for name, weight in weights.items() if name not in computed)
    graph = Graph("part", tuple(nodes), outputs=(ValueInfo(wanted),), initializers=initializers)
    functions = called_functions(site.model, graph) if any(map(site.callee, nodes)) else ()
    return Model(sort_topologically(graph), _IR_VERSION, site.opsets, functions)
