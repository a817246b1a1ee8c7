"""Taking graphs to another opset, one opset at a time, so that each rule sees exactly one schema change."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache, partial

from onnxgraft.model.edits.passes.driver import NodeRefusedError, PassDriver
from onnxgraft.model.edits.passes.opset.definitions import inline_definition, load_definition
from onnxgraft.model.edits.passes.opset.schema_changes import find_rule
from onnxgraft.model.edits.passes.opset.schema_fit import fit_schema
from onnxgraft.model.edits.rewrite.match import RuleMatch
from onnxgraft.model.edits.rewrite.node_view import DeclinedError
from onnxgraft.model.edits.rewrite.rule import Rule, RuleSet
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import decode, encode, map_shared, replace_if_changed
from onnxgraft.model.graph.errors import EditError
from onnxgraft.model.graph.records import Function, Graph, GraphId, Model, Node, Opset, ValueInfo, domain_key
from onnxgraft.model.graph.sites import Site, main_site, root_sites
from onnxgraft.model.operators.schemas import Schema, catalogue
from onnxgraft.model.operators.traits import ONNX_DOMAINS

# onnxruntime has these outside the standard, and they go or change their meaning at this opset.
_EXPERIMENTAL_UNTIL = {
    "Affine": 10, "Crop": 10, "DynamicSlice": 10, "ImageScaler": 10, "MeanVarianceNormalization": 9,
    "ParametricSoftplus": 10, "Scale": 10, "ScaledTanh": 10,
}  # fmt: skip


class ConversionError(EditError):
    """A model cannot be taken to an opset."""

    def __init__(self, subject: str, reason: str) -> None:
        super().__init__(f"{subject}: {reason.rstrip('.')}.")
        self.reason = reason.rstrip(".")


def convert_opset(
    model: Model,
    domain: str,
    version: int,
    roots: Collection[GraphId] | None = None,
    *,
    as_is: bool = False,
    may_copy_functions: bool = True,
) -> Model:
    """The model with its main graph and functions, or just `roots`, at another version of a domain.

    With `as_is`, only the imports change, and every node has to mean the same there whatever its shapes.
    """
    left_out = set() if roots is None else {root.graph.id for root in root_sites(model)}.difference(roots)
    return _Conversion(model, domain, version, left_out, as_is, may_copy_functions and not as_is).run()


def expand_node(match: RuleMatch, opset: int | None = None) -> bool:
    """Replace the matched node with its definition, written for `opset` or else for that of its graph.

    Returns False if the operator has no definition.
    """
    definition = load_definition(match, match.site.opset(match.node.domain) or 0)
    if definition is None:
        return False
    model = definition.model
    opset = opset or match.site.opset("")
    # A body that the definition takes over is written for the opset already.
    if opset and opset != main_site(model).opset("") and not any(match.node.bodies()):
        try:
            model = _convert_definition(wire.to_bytes(encode(model)), opset)
        except ConversionError as error:
            raise DeclinedError(f"its definition does not fit opset {opset}, as {error.reason}") from None
    inline_definition(match, definition._replace(model=model))
    return True


@lru_cache(maxsize=32)
def _convert_definition(model: bytes, opset: int) -> Model:
    """Convert an encoded definition. It is cached, since the layers of a model mostly have the same one."""
    return convert_opset(decode(Model, model), "", opset)


class _Conversion:
    """One run of `convert_opset`. `left_out` are the main graph and functions that keep their opset."""

    def __init__(
        self,
        model: Model,
        domain: str,
        version: int,
        left_out: set[GraphId],
        as_is: bool,
        may_copy_functions: bool,
    ) -> None:
        self._driver = PassDriver(model, use_shapes=not as_is)
        self._domain, self._version, self._left_out = domain, version, left_out
        self._as_is, self._may_copy_functions = as_is, may_copy_functions
        self._starts = {root.graph.id: root.opset(domain) or version for root in self._chosen_roots()}

    def run(self) -> Model:
        starts = list(self._starts.values())
        if set(starts) <= {self._version}:
            return self._driver.model
        newest = max((versions[-1].since for versions in self._schemas().values()), default=0)
        if max(self._version, *starts) > newest:
            return self._import_unknown_version()
        try:
            for opset in range(max(starts), self._version, -1):
                self._cross(opset, opset - 1)
            for opset in range(max(1, min(starts)), self._version):
                self._cross(opset, opset + 1)
        except NodeRefusedError as refusal:
            raise self._refusal(refusal.site, refusal.node, str(refusal)) from None
        if max(starts) > self._version and not self._as_is:
            self._driver.run_pass(self._declare_scan_outputs)
        problem = self._driver.first_new_problem()
        if problem:
            raise ConversionError(f"Cannot convert to opset {self._version}", problem)
        return self._driver.model

    def _schemas(self) -> dict[str, list[Schema]]:
        """The versions of each operator of the domain. Only those of ONNX's own domains count as known."""
        if self._domain not in ONNX_DOMAINS:
            return {}
        return {name: found for (domain, name), found in catalogue().items() if domain == self._domain}

    def _chosen_roots(self) -> list[Site]:
        return [root for root in root_sites(self._driver.model) if root.graph.id not in self._left_out]

    def _import_unknown_version(self) -> Model:
        """Change the imports to a version whose schemas are not known. No node may be of the domain."""
        roots = [
            root for root in self._chosen_roots() if root.opset(self._domain) not in (None, self._version)
        ]
        for root in roots:
            for site in root.inward():
                for node in site.graph.nodes:
                    if domain_key(node.domain) != self._domain:
                        continue
                    if self._domain in ONNX_DOMAINS:
                        raise self._refusal(site, node, "the installed onnx does not know both")
                    raise self._refusal(site, node, f"nothing is known of the domain {self._domain!r}")
        return _with_import(self._driver.model, {root.graph for root in roots}, self._domain, self._version)

    def _cross(self, source: int, target: int) -> None:
        """Take the graphs that are at opset `source` to the one next to it."""
        since = max(source, target)
        changed = self._operators_changed_in(since)

        def is_at_source(site: Site, node: Node) -> bool:
            return site.root.graph.id not in self._left_out and site.opset(self._domain) == source

        def convert_node(match: RuleMatch) -> None:
            """Rewrite a node for the next opset."""
            self._convert_node(source, target, match)

        before = self._driver.model
        if changed:
            rules = RuleSet(Rule(convert_node, changed))
            self._driver.require_rules(rules, is_at_source, may_copy_functions=self._may_copy_functions)
        has_new_nodes = self._driver.model is not before
        roots = {root.graph for root in self._chosen_roots() if root.opset(self._domain) == source}
        self._driver.model = model = _with_import(self._driver.model, roots, self._domain, target)
        if has_new_nodes:  # they can be inferred only once the imports fit them
            self._driver.known.model = model

    def _operators_changed_in(self, opset: int) -> tuple[str, ...]:
        names = {
            schema.qualified_name
            for versions in self._schemas().values()
            for schema in versions
            if schema.since == opset
        }
        if not self._domain:
            names.update(name for name, until in _EXPERIMENTAL_UNTIL.items() if until == opset)
        return tuple(names)

    def _convert_node(self, source: int, target: int, match: RuleMatch) -> None:
        """Apply the rule for the node's change. Its definition is the last resort."""
        operator, since = match.node.op_type, max(source, target)
        old, new = self._schema(operator, source), self._schema(operator, target)
        if not old:
            if _EXPERIMENTAL_UNTIL.get(operator) == since:
                raise DeclinedError("it is no standard operator, and onnxruntime does not have it at both")
            return  # the standard lacks it, so what it means is up to the runtime
        rule = find_rule(operator, source, target)
        if new and not rule:
            raise DeclinedError(f"this onnxgraft does not know how {operator} changed in opset {since}")
        try:
            if rule:
                rule.function(match)
            if match.node.op_type == operator and not match.is_replaced:
                if not new or new.is_deprecated:
                    raise DeclinedError(f"opset {self._version} has no {operator}")
                fit_schema(match, old, new)
        except DeclinedError as error:
            match.restart()
            if error.parameter or self._as_is or self._domain or not expand_node(match, target):
                raise
        if self._as_is and match.has_changes:
            raise DeclinedError("it would have to be rewritten")

    def _schema(self, operator: str, opset: int) -> Schema | None:
        versions = catalogue().get((self._domain, operator), [])
        return next((schema for schema in reversed(versions) if schema.since <= opset), None)

    def _declare_scan_outputs(self, site: Site) -> Model:
        """Declare the output shapes of a Scan's body.

        onnxruntime cannot run a Scan without them, and infers less from older operators.
        """
        if not site.holder or not site.holder.is_op("Scan"):
            return site.model
        outputs = map_shared(site.graph.outputs, partial(self._with_known_type, site))
        return site.with_graph(replace_if_changed(site.graph, outputs=outputs))

    def _with_known_type(self, body: Site, info: ValueInfo) -> ValueInfo:
        if info.type and info.type.is_complete:
            return info
        return replace_if_changed(info, type=self._driver.known.type(body, info.name) or info.type)

    def _refusal(self, site: Site, node: Node, reason: str) -> ConversionError:
        start = self._starts.get(site.root.graph.id) or site.opset(self._domain)
        return ConversionError(
            f"Cannot take {node}{site.where} from opset {start} to {self._version}", reason
        )


def _with_import(model: Model, roots: Collection[Graph], domain: str, version: int) -> Model:
    """The model in which these graphs, of the main one and the functions, import another version."""

    def move(opset: Opset) -> Opset:
        return replace(opset, version=version) if domain_key(opset.domain) == domain else opset

    def move_in(function: Function) -> Function:
        opsets = map_shared(function.opsets, move) if function in roots else function.opsets
        return replace_if_changed(function, opsets=opsets)

    opsets = map_shared(model.opsets, move) if model.graph in roots else model.opsets
    return replace_if_changed(model, opsets=opsets, functions=map_shared(model.functions, move_in))
