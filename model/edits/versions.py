"""Moving graphs to another opset or IR version, so that nodes from elsewhere can join them.

onnx's converter drops functions, metadata and annotations, so it never sees a whole model. A node that is
valid at the new opset, and means the same there, is left alone; each of the others is converted on its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxgraft.model.analysis.problems import node_problems
from onnxgraft.model.analysis.types.boundary import boundary_types
from onnxgraft.model.analysis.types.shapes import Prepared
from onnxgraft.model.edits.draft import Draft
from onnxgraft.model.edits.transplant import Transplant, graft
from onnxgraft.model.files.skeleton import skeleton
from onnxgraft.model.graph import progress
from onnxgraft.model.graph.calls import references
from onnxgraft.model.graph.codec import decode, kept, mapped, updated
from onnxgraft.model.graph.constants import elements, feedable, find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.index import reads, writes
from onnxgraft.model.graph.records import (
    Attribute,
    Function,
    Graph,
    GraphId,
    Model,
    Node,
    Opset,
    Tensor,
    ValueInfo,
    domain_key,
)
from onnxgraft.model.graph.sites import Site, all_sites, main_site, root_sites
from onnxgraft.model.graph.types import Type
from onnxgraft.model.runtime import children, operators
from onnxgraft.model.runtime.checking import ONNX_DOMAINS, RUNTIME_ONLY

FUNCTIONS_FROM, DEFAULTS_FROM, FUNCTION_NOTES_FROM = 8, 9, 10  # IR versions
# The opsets at which a node that is valid both before and after changes its meaning.
_CHANGES_MEANING = {
    "DFT": 20, "GridSample": 20, "GroupNormalization": 21, "Hardmax": 13, "LogSoftmax": 13,
    "Resize": 11, "RoiAlign": 16, "Scan": 9, "Softmax": 13, "Split": 18,
    # onnxruntime has these only until then.
    "Affine": 10, "Crop": 10, "DynamicSlice": 10, "ImageScaler": 10, "ParametricSoftplus": 10, "Scale": 10,
    "ScaledTanh": 10,
}  # fmt: skip
_STRING_ATTRIBUTE = 3


def with_ir_version(model: Model, least: int) -> Model:
    if model.ir_version >= least:
        return model
    graph, fed = model.graph, feedable(main_site(model))
    if least >= 4:  # weights that stayed listed as inputs would stop being constants
        graph = updated(graph, inputs=kept(graph.inputs, lambda each: each.name in fed))
    return replace(model, graph=graph, ir_version=least)


def agreed(host: Model, guest: Model, roots: Sequence[GraphId] | None = None) -> tuple[Model, Model]:
    """The two at the same opsets. The guest adapts if it can, since the host is what the user wants kept.

    With `roots`, the guest is just those functions of its model.
    """
    local = {each.key[0] for each in (*host.functions, *guest.functions)} - set(ONNX_DOMAINS)
    for root in [site for site in root_sites(guest) if roots is None or site.graph.id in roots]:
        for domain in sorted(root.domains - local):
            own, wanted = root.within(guest).opset(domain), main_site(host).opset(domain)
            if own is None or wanted is None or own == wanted:
                continue
            try:
                guest = at_opset([root.within(guest)], domain, wanted)
            except EditError as first:
                if own < wanted:
                    raise
                try:
                    host = at_opset(
                        [it for it in root_sites(host) if (it.opset(domain) or own) < own], domain, own
                    )
                except EditError as second:
                    raise EditError(f"The opsets cannot be reconciled. {first} {second}") from None
                return agreed(host, guest, roots)
    return host, guest


def at_opset(roots: Sequence[Site], domain: str, version: int) -> Model:
    """The model with these of its main graph and functions at another version of a domain."""
    model = original = roots[0].model
    sites = [site for root in roots for site in root.inward()]
    olds = {node.id: site.opset(domain) or version for site in sites for node in site.graph.nodes}
    known = {
        node.id: node for site in sites for node in site.graph.nodes if domain_key(node.domain) == domain
    }
    if known and domain not in ONNX_DOMAINS:
        node = next(iter(known.values()))
        raise refusal(node, olds[node.id], version, f"nothing is known of the domain {domain!r}")
    for root in roots:
        model = importing(root.within(model), domain, version)
    due = {
        id_
        for id_, node in known.items()
        if min(olds[id_], version) < _CHANGES_MEANING.get(node.op_type, 0) <= max(olds[id_], version)
    }
    before, done = faults(original), set[int]()

    def refuse(id_: int) -> EditError:
        node = next(site.index.nodes[id_] for site in all_sites(model) if id_ in site.index.nodes)
        return refusal(node, olds.get(id_, min(olds.values())), version, now.get(id_, "its meaning differs"))

    while due := (due | (now := faults(model)).keys() - before.keys()) - done:
        for id_ in sorted(due):
            if (
                id_ not in known
                or version < olds[id_]
                or domain
                or known[id_].op_type in ("GroupNormalization", *RUNTIME_ONLY)
            ):
                raise refuse(id_)
        for site in reversed(sites):
            if nodes := [node for node in site.graph.nodes if node.id in due]:
                model = _upgraded(site, site.within(model), nodes, olds[nodes[0].id], version)
        done |= due
    if wrong := now.keys() - before.keys():  # the converter's own work can be wrong
        raise refuse(min(wrong))
    return model


def importing(root: Site, domain: str, version: int) -> Model:
    opsets = mapped(
        root.opsets,
        lambda each: replace(each, version=version) if domain_key(each.domain) == domain else each,
    )
    if isinstance(root.graph, Function):
        return root.with_graph(updated(root.graph, opsets=opsets))
    return updated(root.model, opsets=opsets)


def faults(model: Model) -> dict[int, str]:
    """What is wrong with each node that does not fit its operator, by id."""
    return {each.nodes[0].id: each.message for each in node_problems(Prepared(model))[0]}


def _upgraded(original: Site, site: Site, nodes: list[Node], old: int, new: int) -> Model:
    types = boundary_types(original, {name for node in nodes for name in reads(node)}, quick=True)
    draft = Draft(site, "convert")
    for done, node in enumerate(nodes):
        progress.report(done, len(nodes))
        graph = _converted(original, node, types, old, new)
        names = {name: name for name in (*reads(node), *writes(node))}
        draft.remove(site.index.nodes[node.id])
        copy = Transplant(draft.names, node.name or node.outputs[0]).graph(
            replace(graph, value_info=()), names
        )
        # The node that does the work keeps its name, its notes and its place in the drawing.
        main = next((it for it in copy.nodes if it.op_type == node.op_type), copy.nodes[-1])
        same = replace(
            node, op_type=main.op_type, inputs=main.inputs, outputs=main.outputs, attributes=main.attributes
        )
        graft(draft, replace(copy, nodes=mapped(copy.nodes, lambda it: same if it is main else it)), names)  # noqa: B023
    return draft.close()


def _converted(site: Site, node: Node, types: dict[str, Type], old: int, new: int) -> Graph:
    if references([node]) or any(node.bodies()):
        raise refusal(node, old, new, "onnx cannot convert a node with a body or with a function's attribute")
    constants = {name: it for name in reads(node) if isinstance(it := find_constant(site, name), Tensor)}
    alone = Graph(
        "node",
        (node,),
        inputs=tuple(ValueInfo(name, types.get(name)) for name in reads(node) if name not in constants),
        outputs=tuple(map(ValueInfo, writes(node))),
        initializers=tuple(replace(it, name=name) for name, it in constants.items()),
    )
    try:
        graph = decode(
            Model, children.call(operators.upgraded, skeleton(Model(alone, 10, (Opset("", old),))), new)
        ).graph
    except children.ChildError as error:
        raise refusal(node, old, new, str(error).rpartition("failed: ")[2]) from error
    if node.op_type in ("Resize", "Upsample") and old < 11 <= new:
        if not (rounding := _old_rounding(site, node)):
            raise refusal(node, old, new, "its rounding depends on scales that are mixed or not constant")
        graph = replace(graph, nodes=mapped(graph.nodes, partial(_with_old_sampling, rounding)))
    return graph


def _old_rounding(site: Site, node: Node) -> bytes | None:
    """An old nearest Resize rounds down when it enlarges, and up when it shrinks. None if unclear."""
    mode = node.attribute("mode")
    if node.op_type == "Upsample" or (mode and mode.s != b"nearest"):
        return b"floor"
    scales = (weight := find_constant(site, node.inputs[-1])) and elements(weight, 16)
    if not scales:
        return None
    return b"floor" if min(map(float, scales)) >= 1 else b"ceil" if max(map(float, scales)) <= 1 else None


def _with_old_sampling(rounding: bytes, node: Node) -> Node:
    """onnx's converter leaves Resize with the new defaults, which pick other pixels."""
    if node.op_type != "Resize":
        return node
    old = {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": rounding}
    attributes = [each for each in node.attributes if each.name not in old]
    return replace(
        node,
        attributes=(*attributes, *(Attribute(name, _STRING_ATTRIBUTE, s=text) for name, text in old.items())),
    )


def refusal(node: Node, old: int, new: int, reason: str) -> EditError:
    return EditError(f"Cannot take {node} from opset {old} to {new}: {reason.rstrip('.')}.")
