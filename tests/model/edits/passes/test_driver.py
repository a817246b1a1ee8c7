"""The pass driver, tried with rules of the kinds that an optimizer has."""

import weakref
from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxgraft.model.edits.passes.driver import NodeRefusedError, PassDriver
from onnxgraft.model.edits.rewrite.node_view import DeclinedError
from onnxgraft.model.edits.rewrite.rule import RuleSet
from onnxgraft.model.graph import progress, wire
from onnxgraft.model.operators.element_types import FLOAT
from support import oracle
from support.models import BRANCHES, as_proto, operators, parse, proto, run

RULES = RuleSet()


@RULES.rule("Transpose")
def merge_transposes(match):
    """Replace two Transposes in a row with one."""
    first = match.producer(0, "Transpose")
    if first is None:
        return
    inner, outer = first.attribute("perm"), match.attribute("perm")
    if inner is None or outer is None:
        raise DeclinedError("one of the two does not state its order")
    match.become("Transpose", first.input(0), perm=[inner[axis] for axis in outer])


@RULES.rule("Mul")
def scale_weight(match):
    """Fold a constant factor into the weight of a MatMul."""
    product = match.producer(0, "MatMul")
    if product:
        weight = match.constant(product.input(1), limit=None) * match.constant(match.input(1))
        match.become("MatMul", product.input(0), match.add_constant(weight, FLOAT))


def optimize(model):
    driver = PassDriver(model)
    rounds = 0
    for _ in driver.rounds(20):
        driver.apply_rules(RULES)
        rounds += 1
    assert driver.is_at_fixpoint
    oracle.check(as_proto(driver.model))
    oracle.assert_same(run(driver.model), run(model), 1e-4)
    return driver, rounds


def transposes(count, source, target):
    names = [source, *(f"{target}{position}" for position in range(count - 1)), target]
    return " ".join(f"{names[at + 1]} = Transpose<perm = [1, 2, 0]>({names[at]})" for at in range(count))


def test_a_chain_halves_in_each_round():
    driver, rounds = optimize(
        parse(f"g (float[2, 3, 4] x) => (float[3, 4, 2] y) {{ {transposes(64, 'x', 'y')} }}")
    )
    assert operators(driver.model.graph) == ["Transpose"]
    assert (rounds, len(driver.applied)) == (7, 63)


def test_rules_reach_bodies_and_functions_but_match_within_one_graph():
    driver, _ = optimize(
        parse(f"""g (float[2, 2, 2] x, bool c) => (float[2, 2, 2] y) {{ {transposes(1, "x", "h")}
        y = If(c) <then_branch = t () => (float[2, 2, 2] p) {{ {transposes(2, "h", "p")} }},
                   else_branch = e () => (float[2, 2, 2] q) {{ q = local.Turn(h) }}> }}
        <domain: "local", opset_import: ["": 18]> Turn (a) => (b) {{ {transposes(3, "a", "b")} }}""")
    )
    main = driver.model.graph
    assert operators(main) == ["Transpose", "If"]
    assert operators(main.nodes[1].attribute("then_branch").g) == ["Transpose"]
    assert operators(driver.model.functions[0]) == ["Transpose"]


def test_a_computed_weight_stays_out_of_memory_and_the_old_one_goes():
    source = proto(
        "g (float[1, 64] x) => (float[1, 64] y) <float k = {3}> { h = MatMul(x, w) y = Mul(h, k) }"
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.tri(64, dtype="f"), "w"))
    graph = optimize(parse(source))[0].model.graph
    assert operators(graph) == ["MatMul"]
    assert [isinstance(weight.raw_data, wire.Payload) for weight in graph.initializers] == [True]


UNORDERED = "g (float[2, 3] x) => (float[2, 3] y) { h = Transpose(x) [second] y = Transpose(h) }"


def test_a_rule_that_declines_leaves_its_reason():
    model = parse(UNORDERED)
    driver, _ = optimize(model)
    (note,) = driver.declined
    assert driver.model is model
    assert (note.node.name, note.reason) == ("second", "one of the two does not state its order")
    assert (note.rule.name, note.rule.sentence) == ("merge_transposes", merge_transposes.__doc__)


def test_a_required_rule_that_declines_stops_the_pass():
    with pytest.raises(NodeRefusedError, match="does not state its order"):
        PassDriver(parse(UNORDERED)).require_rules(RULES)


def test_the_next_rule_is_tried_on_the_node_as_it_was():
    rules = RuleSet()

    @rules.rule("Neg")
    def give_up(match):
        match.become("Relu", match.add("Abs", match.input(0)))
        raise DeclinedError("it changed its mind")

    @rules.rule()
    def subtract(match):
        if match.node.is_op("Neg"):
            match.become("Sub", match.add_constant(0, FLOAT), match.input(0))

    driver = PassDriver(parse("g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = local.Neg(x) }"))
    driver.apply_rules(rules)
    assert operators(driver.model.graph) == ["Sub", "Neg"]
    assert ([note.rule.name for note in driver.applied], driver.declined) == (["subtract"], [])


def test_a_pass_visits_bodies_first_and_reports_its_progress():
    visited, reports = [], []

    def note_graph(site):
        visited.append(site.graph.name)
        return site.model

    with progress.watched_by(lambda done, total: reports.append((done, total))):
        PassDriver(parse(BRANCHES)).run_pass(note_graph)
    assert (visited, reports) == (["e", "t", "g"], [(0, 3), (1, 3), (2, 3)])


def test_a_step_keeps_no_version_of_the_model_for_each_function():
    header = '<domain: "local", opset_import: ["": 18]>'
    functions = " ".join(f"{header} F{number} (a) => (b) {{ b = Neg(a) }}" for number in range(20))
    driver = PassDriver(parse(f"g (float[2] x) => (float[2] y) {{ y = local.F0(x) }} {functions}"))
    tables, most_alive = weakref.WeakSet(), []

    def rename_nodes(may_change):
        def rename(site):
            tables.add(site.model.function_table)
            most_alive.append(len(tables))
            node = site.graph.nodes[0]
            return site.with_node(replace(node, name="new")) if may_change(site, node) else site.model

        driver.run_pass(rename)

    driver.apply_step(next(iter(RULES)), rename_nodes)
    assert (len(driver.applied), max(most_alive)) == (21, 2)
