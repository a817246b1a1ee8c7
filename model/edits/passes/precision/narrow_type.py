"""Computing in int32 what is int64, or in float32 what is float64, as far as the operators allow."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.passes.driver import PassDriver
from onnxgraft.model.edits.passes.model_pass import ModelPass
from onnxgraft.model.edits.passes.precision.cast_scheme import CastScheme
from onnxgraft.model.edits.passes.precision.converters import insert_converters
from onnxgraft.model.edits.passes.precision.dataflow import Port, Value, value_of
from onnxgraft.model.edits.passes.precision.integer_bounds import find_large_values
from onnxgraft.model.edits.rewrite.rules.no_ops import INFERRED_NO_OPS
from onnxgraft.model.edits.support.preconditions import refuse_broken
from onnxgraft.model.files.arrays import dtype_of, from_array, to_array
from onnxgraft.model.files.storage_plan import with_data
from onnxgraft.model.graph.constants import find_constant
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.names import is_protected
from onnxgraft.model.graph.records import Model, Node, Tensor, domain_key
from onnxgraft.model.graph.sites import Site, all_sites, main_site
from onnxgraft.model.graph.topological_sort import sort_topologically
from onnxgraft.model.graph.types import element_code, element_info, tensor_type
from onnxgraft.model.inference.infer import infer
from onnxgraft.model.operators.element_types import DOUBLE, FLOAT, INT32, INT64
from onnxgraft.model.operators.schemas import accepts_type, schema_of
from onnxgraft.model.operators.traits import OPEN_END_INT32, OPEN_SLICE_ENDS, Operators

_NARROWER = {INT64: INT32, DOUBLE: FLOAT}
# Their schemas take int32, but onnxruntime has no such kernel, or another input decides their type.
_WIDE_ONLY = Operators("CastLike OneHot Unique")


@dataclass(frozen=True)
class NarrowType(ModelPass):
    """Compute in int32 what is `int64`, or in float32 what is `float64`, as far as the operators allow.

    Sizes stay int64, and so does a node with a constant that does not fit, or whose result may well not.
    Whether other values fit is up to the user.

    Args:
        interface: Inputs and outputs that get the narrow type. Only what follows from these inputs is then
            narrowed. Without any, the whole model is, and its inputs and outputs keep their types.
    """

    element: str
    interface: Sequence[str] = field(default=(), kw_only=True)

    def transform(self, model: Model) -> Result:
        if element_code(self.element) not in _NARROWER:
            raise EditError(f"Cannot narrow {self.element}. Give int64 or float64.")
        refuse_broken(model)
        scheme = _NarrowingCasts(model, element_code(self.element), self.interface)
        if not scheme.ports:
            return Result(model)
        driver = PassDriver(insert_converters(model, scheme))
        old_nodes = {node for site in all_sites(model) for node in site.graph.nodes}
        driver.apply_rules(INFERRED_NO_OPS, lambda _, node: node.is_op("Cast") and node not in old_nodes)
        is_integer = scheme.original == INT64
        caveat = "is right only while its integers fit in int32" if is_integer else "rounds to float32"
        return Result(driver.model, [f"The model {caveat}."])

    def describe(self) -> str:
        narrow = _NARROWER.get(element_code(self.element), 0)
        return f"Compute {self.element} in {element_info(narrow).name}"


class _NarrowingCasts(CastScheme):
    """The scheme in which each slot has the narrow type if its operator takes that."""

    def __init__(self, model: Model, wide: int, interface: Sequence[str]) -> None:
        self.original, self._narrow, self._inference = wide, _NARROWER[wide], infer(model)
        self._is_whole = not interface
        self._large = find_large_values(self._inference, interface) if wide == INT64 else set()
        self.ports = {
            port for name in interface for port in self._find_interface_ports(main_site(model), name)
        }
        self._narrowed = {(model.graph.id, name) for name in interface if name in model.graph.input_names}
        for site in all_sites(model):
            for node in sort_topologically(site.graph).nodes:
                for slots in self._group_slots(site, node):
                    if self._can_narrow(site, node, slots):
                        self.ports.update(slots)
                        made = [name for port, name in slots.items() if not port.is_read]
                        if not self.is_typed_by_attribute(node) or self._reads_narrowed(site, node.inputs):
                            self._narrowed.update(value_of(site, name) for name in made)

    def covers(self, site: Site, name: str) -> bool:
        return self._inference.abstract(site.graph.id, name).element == self.original

    def type_at(self, port: Port) -> int:
        return self._narrow if port in self.ports else self.original

    def convert_constant(self, value: Value, tensor: Tensor, type_: int) -> Tensor:
        import numpy as np

        array = to_array(tensor)
        if type_ == INT32:  # what does not fit is an end of a Slice, and stays open or closed
            array = array.clip(-OPEN_END_INT32 - 1, OPEN_END_INT32 - 1) + np.isin(array, OPEN_SLICE_ENDS)
        return with_data(
            replace(tensor, element=type_), from_array(array.astype(dtype_of(type_))).raw_data or b""
        )

    def _find_interface_ports(self, site: Site, name: str) -> list[Port]:
        graph = site.graph
        ports = [
            Port(graph.id, is_read, slot)
            for is_read, names in ((False, graph.input_names), (True, graph.output_names))
            for slot, other in enumerate(names)
            if other == name
        ]
        if not ports or name in site.index.weights or not self.covers(site, name):
            raise EditError(f"{name!r} is no {element_info(self.original).name} input or output.")
        return ports

    def _group_slots(self, site: Site, node: Node) -> list[dict[Port, str]]:
        """The node's wide slots that take the narrow type too, grouped by those that must be alike."""
        is_plain = not (domain_key(node.domain) or node in _WIDE_ONLY or any(node.bodies()))
        schema = schema_of(site, node) if is_plain and not site.callee(node) else None
        names = filter(None, (*node.inputs, *node.outputs))
        if not schema or not all(self._inference.abstract(site.graph.id, name).element for name in names):
            return []
        groups: dict[str, dict[Port, str]] = {}
        for is_read, slots in ((True, node.inputs), (False, node.outputs)):
            for slot, name in enumerate(slots):
                formal = schema.input(slot) if is_read else schema.output(slot)
                if not formal or not name or not self.covers(site, name):
                    continue
                is_decided = is_read or formal.constraint in groups or self.is_typed_by_attribute(node)
                if is_decided and accepts_type(formal, tensor_type(self._narrow, ())):
                    groups.setdefault(formal.constraint, {})[Port(node.id, is_read, slot)] = name
        return list(groups.values())

    def _can_narrow(self, site: Site, node: Node, slots: dict[Port, str]) -> bool:
        for port, name in slots.items():
            is_bound = node.is_op("Slice") and port.is_read and port.slot > 0
            is_clamped = is_bound and self._is_fixed_tensor(site, name)
            # A Constant is narrowed only if all its readers want that, so it is for them to say.
            if not is_clamped and not node.is_op("Constant") and not self._fits(site, name):
                return False
        if self._is_whole:
            return not any(self._inference.abstract(site.graph.id, name).are_sizes for name in slots.values())
        return self.is_typed_by_attribute(node) or self._reads_narrowed(site, list(slots.values()))

    def _reads_narrowed(self, site: Site, names: Sequence[str]) -> bool:
        return any(value_of(site, name) in self._narrowed for name in names)

    def _is_fixed_tensor(self, site: Site, name: str) -> bool:
        is_tensor = isinstance(find_constant(site, name), Tensor)
        return is_tensor and not is_protected(site.owner(name) or site, name)

    def _fits(self, site: Site, name: str) -> bool:
        """Whether nothing says that a value has a number which the narrow type cannot hold."""
        import numpy as np

        if self._narrow == INT32:
            return value_of(site, name) not in self._large
        weight = find_constant(site, name)
        if not isinstance(weight, Tensor):
            return True
        array = to_array(weight)
        return bool(((np.abs(array) <= np.finfo(np.float32).max) | ~np.isfinite(array)).all())
