"""What can have a doc string and metadata: the model, a graph, a node or a value."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnxgraft.model import Model
from onnxgraft.model.graph.records import Graph, Node, Tensor, ValueInfo
from onnxgraft.model.graph.sites import Site


class MetadataOwner(NamedTuple):
    title: str
    record: Model | Graph | Node | ValueInfo | Tensor
    place: Mapping[str, Any]  # the arguments that aim a SetMetadata at it


def metadata_of_model(model: Model) -> MetadataOwner:
    return MetadataOwner("the model", model, {})


def metadata_of_graph(site: Site) -> MetadataOwner:
    return MetadataOwner(site.title, site.graph, {"scope": site.scope})


def metadata_of_node(site: Site, node: Node) -> MetadataOwner:
    return MetadataOwner(node.name or node.op_type, node, {"node": site.reference(node), "scope": site.scope})


def metadata_of_value(site: Site, name: str) -> MetadataOwner:
    from onnxgraft.model.edits.basic.metadata import description_of

    return MetadataOwner(
        name, description_of(site, name) or ValueInfo(), {"value": name, "scope": site.scope}
    )
