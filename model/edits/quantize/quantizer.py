"""Building the quantized model for any choice of precisions, from one preparation and one calibration."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.precision.converters import insert_converters
from onnxgraft.model.edits.passes.precision.dataflow import Port
from onnxgraft.model.edits.quantize.calibration import Statistics
from onnxgraft.model.edits.quantize.layer_writer import LayerWriter, with_input
from onnxgraft.model.edits.quantize.layers import Kind, Layer, value_key
from onnxgraft.model.edits.quantize.placement import (
    Grid,
    Range,
    RoundingPairs,
    cut_range,
    find_rounded_values,
    make_grid,
)
from onnxgraft.model.edits.quantize.preparation import PreparedModel
from onnxgraft.model.edits.quantize.rounding import BLOCK
from onnxgraft.model.edits.quantize.sensitive_layers import find_last_layers, find_masks, find_spiky_layers
from onnxgraft.model.edits.quantize.targets import TargetRules
from onnxgraft.model.edits.quantize.weights import QuantizedWeights
from onnxgraft.model.edits.support.dead_code import remove_unused
from onnxgraft.model.edits.support.node_writer import NodeWriter
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.formatting import join_words, pluralize, quote_list
from onnxgraft.model.graph.nodes import label_of
from onnxgraft.model.graph.records import Graph, GraphId, Model, Node
from onnxgraft.model.graph.sites import Site, all_sites, map_graphs
from onnxgraft.model.operators.traits import RESHAPING, Operators

# From the lowest to the highest, each with how a summary says it.
PRECISIONS = {
    "int4": "with 4-bit weights",
    "int8": "in int8",
    "weights": "with 8-bit weights only",
    "float": "in float",
}
_MAJOR_TABLE = 0.25  # of the largest. Smaller ones, as of positions, would save little in 4 bits.
_REQUANTIZED = Operators("Conv ConvTranspose Gemm")
_SEEN_THROUGH = RESHAPING | Operators("MaxPool Slice Transpose")


@dataclass(frozen=True)
class QuantizedResult(Result):
    """`ranges` has, for each value of the main graph that is rounded, the range that it is clipped to."""

    ranges: Mapping[str, Range] = field(default_factory=dict)


class Quantizer:
    """Quantizes one prepared model.

    Attributes:
        ladders: By a layer's name, the precisions that it can have. It starts at the first.
    """

    def __init__(
        self,
        prepared: PreparedModel,
        mode: str,
        bits: int,
        rules: TargetRules,
        statistics: Statistics,
        gptq_codes: Mapping[str, Array],
    ) -> None:
        self.prepared, self.mode, self.rules, self.statistics = prepared, mode, rules, statistics
        self.weights = QuantizedWeights(prepared, rules, statistics, gptq_codes)
        self._bits = bits
        tables = [layer.weight.count for layer in prepared.layers if layer.kind is Kind.TABLE]
        self._major_table = _MAJOR_TABLE * max(tables, default=0)
        self._last_layers = set(find_last_layers(prepared.layers))
        self._spiky_layers = set(find_spiky_layers(prepared.layers))
        self._masks = set(find_masks(prepared.layers))
        self._options = {layer: self._list_precisions(layer) for layer in prepared.layers}
        offered: dict[str, set[str]] = defaultdict(set)
        for layer, options in self._options.items():
            offered[layer.name].update(options)
        self.ladders = {name: [step for step in PRECISIONS if step in own] for name, own in offered.items()}

    def _list_precisions(self, layer: Layer) -> list[str]:
        head = self.weights.find_head(layer)
        lowest = []
        if layer.weight in self._masks:
            return ["float"]
        if layer.kind is Kind.TABLE and head:
            return self._list_precisions(head)
        if layer.kind is Kind.TABLE:
            is_major = layer.weight.count >= self._major_table and not layer.weight.dims[1] % 2
            lowest = ["int4"] if self._bits == 4 and is_major and not self.rules.needs_dequantize else []
        elif self.mode == "static":
            lowest = ["int8"] if layer.is_linear and self.weights.find_input_range(layer) else []
        elif self.mode == "dynamic" and layer.kind is Kind.PRODUCT:
            lowest = ["int8"]
        elif self.mode == "weights" and self._bits == 4 and layer.is_linear and not head:
            fills_block = layer.weight.count // layer.output_count >= BLOCK
            lowest = ["int4"] if fills_block and layer not in self._last_layers else []
        if layer in self._spiky_layers and lowest != ["int8"]:  # it would gain no speed, and little size
            return ["float"]
        return [*lowest, "weights", "float"]

    def resolve(self, pins: Mapping[str, str]) -> tuple[dict[str, str], set[int]]:
        """The precision of each layer that is pinned, and the ids of all nodes that are kept from int8."""
        precisions: dict[str, str] = {}
        kept: set[int] = set()
        for pattern, wanted in pins.items():
            names, ids = self.prepared.match(pattern)
            precisions |= {name: _at_least(wanted, self.ladders[name]) for name in names}
            kept = kept | ids if wanted in ("weights", "float") else kept - ids
        return precisions, kept

    def build(self, pins: Mapping[str, str]) -> QuantizedResult:
        pinned, kept = self.resolve(pins)
        chosen = {name: ladder[0] for name, ladder in self.ladders.items()} | pinned
        precisions = {layer: _at_least(chosen[layer.name], own) for layer, own in self._options.items()}
        build = _Build(self, precisions, kept)
        warnings = [*self.prepared.warnings, *self._warn_of_unseen()]
        return QuantizedResult(build.finish(), warnings, [_summarize(precisions)], ranges=build.ranges)

    def _warn_of_unseen(self) -> Iterator[str]:
        linear = [layer for layer in self.prepared.layers if layer.is_linear and self.mode == "static"]
        if names := [layer.name for layer in linear if "int8" not in self._options[layer]]:
            yield (
                f"No sample reaches {quote_list(names)} with anything but zeros, "
                "so only the weights are quantized there."
            )


def _at_least(wanted: str, ladder: list[str]) -> str:
    """The lowest precision of the ladder that is not under the wanted one."""
    order = list(PRECISIONS)
    return next(step for step in ladder if order.index(step) >= order.index(wanted))


def _summarize(precisions: Mapping[Layer, str]) -> str:
    counts = Counter({layer.node.id: precision for layer, precision in precisions.items()}.values())
    parts = [f"{counts[precision]:,} {words}" for precision, words in PRECISIONS.items() if counts[precision]]
    return f"{pluralize(counts.total(), 'layer')}: {join_words(parts)}."


class _Build:
    """One quantized model in the making."""

    def __init__(self, quantizer: Quantizer, precisions: Mapping[Layer, str], kept: Collection[int]) -> None:
        self._quantizer, self._precisions, self._kept = quantizer, precisions, kept
        self._model = quantizer.prepared.model
        self._sites = {site.graph.id: site for site in all_sites(self._model)}
        self._writer = NodeWriter.for_model(self._model)
        self._layers: dict[int, list[Layer]] = defaultdict(list)  # by node id
        for layer, precision in precisions.items():
            if precision != "float":
                self._layers[layer.node.id].append(layer)
        self._integer_ids = {
            layer.node.id
            for layer, precision in precisions.items()
            if precision == "int8" and layer.is_linear and quantizer.mode == "static"
        }
        self._ports: dict[Port, Grid] = {}
        self._done = 0
        self.ranges: dict[str, Range] = {}

    def finish(self) -> Model:
        model = self._writer.hand_weights_to(map_graphs(self._model, self._rewrite_graph))
        for site in reversed(list(all_sites(model))):
            model = remove_unused(site.in_model(model))
        if self._ports:
            model = self._writer.hand_weights_to(
                insert_converters(model, RoundingPairs(self._ports, self._writer))
            )
        return model

    def _rewrite_graph(self, graph: Graph) -> Graph:
        site = self._sites[graph.id]
        if not site.root.is_main:
            return graph
        grids = self._choose_grids(site)
        shielded = {
            _find_reader_to_shield(site, node, grids)
            for node in graph.nodes
            if node.id not in self._integer_ids
        }
        borrowed = {
            layer.weight for layer in self._precisions if not site.is_main and layer.site.graph.id != graph.id
        }
        writer, layer_writer = self._writer, LayerWriter(self._writer, self._quantizer.rules, borrowed)
        nodes: list[Node] = []
        for node in graph.nodes:
            writer.start(label_of(node))
            if node.id in layer_writer.new_inputs:
                node = with_input(node, *layer_writer.new_inputs[node.id])
            if node.id in shielded:
                node = with_input(node, 0, writer.add("Sum", node.inputs[0]))
            for layer in self._layers.get(node.id, ()):
                node = self._rewrite_layer(layer_writer, layer, node, grids)
            nodes += (*writer.nodes, node)
        readers: list[tuple[int | GraphId, Sequence[str]]] = [
            (graph.id, graph.output_names),
            *((node.id, node.inputs) for node in nodes),
        ]
        for owner, names in readers if grids else ():
            self._ports |= {
                Port(owner, True, slot): grids[name] for slot, name in enumerate(names) if name in grids
            }
        if site.is_main:
            self.ranges |= {name: grid.range for name, grid in grids.items()}
        return replace(graph, nodes=tuple(nodes))

    def _choose_grids(self, site: Site) -> dict[str, Grid]:
        """The grids of the values that are rounded for all their readers."""
        rules, ranges = self._quantizer.rules, self._quantizer.statistics.ranges
        if rules.propagates or not self._integer_ids:
            return {}
        rounded = find_rounded_values(
            site, self._integer_ids, self._kept, lambda name: value_key(site, name) in ranges
        )
        return {
            name: make_grid(*cut_range(site, owner, ranges[value_key(site, owner)]), rules.is_symmetric)
            for name, owner in rounded.items()
        }

    def _rewrite_layer(
        self, writer: LayerWriter, layer: Layer, node: Node, grids: Mapping[str, Grid]
    ) -> Node:
        quantizer, precision = self._quantizer, self._precisions[layer]
        progress.report(self._done, len(self._precisions))
        self._done += 1
        weight = quantizer.weights.get(layer, precision)
        if layer.kind is Kind.TABLE:
            return writer.write_table(layer, node, weight, precision == "int4")
        if precision != "int8":
            return writer.write_weights_only(layer, node, weight, precision == "int4")
        if quantizer.mode == "dynamic":
            return writer.write_dynamic(layer, node, weight)
        measured = quantizer.weights.find_input_range(layer)
        assert measured
        grid = make_grid(*measured, quantizer.rules.is_symmetric)
        if weight.divisors is None:
            grid = grids.get(node.inputs[0], grid)
            if layer.site.is_main:
                self.ranges[node.inputs[0]] = grid.range
        self._ports[Port(node.id, True, 0)] = grid
        return writer.write_static(layer, node, weight, grid)


def _find_reader_to_shield(site: Site, node: Node, grids: Collection[str]) -> int | None:
    """The id of the node through which a float layer reads a rounded value: its own, or one just before it.

    onnxruntime could take that layer for a quantized one whose weight was forgotten, and would round the
    weight with a single scale. A Sum of one input hides the DequantizeLinear from it.
    """
    if not grids or node not in _REQUANTIZED:
        return None
    while node.inputs[0] not in grids:
        producers = site.index.producers.get(node.inputs[0], ())
        if not producers or producers[0] not in _SEEN_THROUGH:
            return None
        node = producers[0]
    return node.id
