"""How a quantized model is drawn: marks for Q/DQ pairs, rows for dequantized weights, and tags."""

import pytest
from PySide6.QtGui import QColor

from onnxgraft.gui.canvas.badges import NO_LEVEL, build_marks
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.gui.canvas.view_state import ViewState
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.document.selection import Selection
from onnxgraft.model.analysis.precision import precision_of
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.inference.infer import infer_types
from support.driver import SHIFT
from support.models import parse

WEIGHTS = "<int8[2, 2] w = {1, 2, 3, 4}, float s = {0.1}, uint8 z = {128}, int8 zi = {0}>"
QUANTIZED = f"""g (float[1, 2] x) => (float[1, 2] y) {WEIGHTS} {{
    ["/a/xq"] xq = QuantizeLinear(x, s, z) ["/a/xd"] xd = DequantizeLinear(xq, s, z)
    ["/a/wd"] wd = DequantizeLinear(w, s) ["/a/product"] m = MatMul(xd, wd)
    ["/b/mq"] mq = QuantizeLinear(m, s, zi) ["/c/md"] md = DequantizeLinear(mq, s, zi)
    ["/b/squash"] t = Tanh(md) ["/b/negate"] n = Neg(t) ["/c/sum"] r = Add(n, md)
    ["/c/yq"] yq = QuantizeLinear(r, s, z) ["/c/yd"] y = DequantizeLinear(yq, s, z) }}"""

# With enough other nodes in each module to make it a group.
GROUPED = (
    QUANTIZED[:-1]
    + " ".join(f'["/{module}/{number}"] {module}{number} = Neg(s)' for module in "abc" for number in range(2))
    + "}"
)


def titles(scene):
    return sorted(card.title for card in scene.diagram.cards)


def drawn_links(scene):
    cards = scene.diagram.cards
    return sorted(
        (cards[source].title, cards[target].title, bool(scene.diagram.wire(link).pair))
        for link, (source, target) in enumerate(scene.link_cards.tolist())
    )


def mark_of(user, value):
    scene = user.canvas.scene
    marks = {scene.diagram.wire(link).value: area for link, area in scene.pair_marks(scene.bounds)}
    left, top, right, bottom = marks[value]
    return user.on_screen((left + right) / 2, (top + bottom) / 2)


def operators(user):
    return [node.op_type for node in user.graph.nodes]


def test_pairs_are_marks_and_their_nodes_stay_within_reach(user, written):
    user.open(written(QUANTIZED)).settle(analysis=True)
    canvas = user.canvas
    assert drawn_links(canvas.scene) == [
        ("Add", "y", True),
        ("MatMul", "Add", True),
        ("MatMul", "Tanh", True),
        ("Neg", "Add", False),
        ("Tanh", "Neg", False),
        ("x", "MatMul", True),
    ]
    (row,) = canvas.scene.diagram.cards[user.card("/a/product")].rows
    assert (row.text, row.value) == ("int8[2 × 2]", "w")
    tags = [canvas.labels.precisions.of(user.card(name)) for name in ("/a/product", "/b/squash", "/c/sum")]
    assert tags == ["int8", "", "int8"]

    user.click(mark_of(user, "xd"))
    assert [node.name for node in user.document.selected.nodes] == ["/a/xq", "/a/xd"]
    user.double_click(mark_of(user, "xd"))
    assert titles(canvas.scene).count("QuantizeLinear") == 1
    user.find("/a/wd")
    assert titles(canvas.scene).count("DequantizeLinear") == 2
    user.push("Collapse")
    assert len(canvas.scene.diagram.cards) == 6

    canvas.setFocus()
    user.press("Q")
    assert len(canvas.scene.diagram.cards) == 13
    assert len(user.open(written(QUANTIZED, "other.onnx")).canvas.scene.diagram.cards) == 13


def test_edits_take_the_hidden_nodes_along(user, written):
    user.open(written(QUANTIZED))
    user.click("/a/product")
    user.click("/b/squash", SHIFT)
    user.press("Ctrl+D")
    assert operators(user).count("DequantizeLinear") == 6 and operators(user).count("QuantizeLinear") == 4
    user.press("Ctrl+Z", "Delete")  # the Add still needs the pair between the two
    assert {"/b/mq", "/c/md"} <= {node.name for node in user.graph.nodes}
    assert "w" not in user.document.site.index.weights and "wd" not in user.document.site.index.producers

    user.press("Ctrl+Z")
    user.drag(user.port("/b/squash", 0), user.port("/b/negate", 0))
    assert user.document.site.index.producers["n"][0].inputs == ("md",)


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Neg(x)",
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) c = Cast<to = 1>(q)",
        "k = ReduceMax(x) q = QuantizeLinear(x, k, z) y = DequantizeLinear(q, k, z)",
        "q = QuantizeLinear(y, s, z) y = DequantizeLinear(q, s, z)",
        "y = DequantizeLinear(w, s)",
    ],
    ids=["unread", "integers read", "computed scale", "cycle", "weight as output"],
)
def test_nodes_keep_their_cards_if_no_mark_or_row_could_show_them(qapp, nodes):
    site = main_site(parse(f"g (float[1, 2] x) => (float[1, 2] y) {WEIGHTS} {{ {nodes} }}"))
    assert "DequantizeLinear" in titles(Scene(site, canvas_fonts()))


def test_the_sum_before_a_float_layer_is_part_of_the_mark(qapp):
    nodes = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) [shield] h = Sum(d)
        v = DequantizeLinear(w, s) y = MatMul(h, v)"""
    model = parse(f"g (float[1, 2] x) => (float[1, 2] y) {WEIGHTS} {{ {nodes} }}")
    site = main_site(model)
    assert drawn_links(Scene(site, canvas_fonts())) == [("MatMul", "y", False), ("x", "MatMul", True)]
    assert precision_of(site, model.graph.nodes[-1], infer_types(model)).tag == "w8"
    opened = ViewState().with_cards_for({site.index.producers["h"][0].id})
    assert ("x", "Sum", True) in drawn_links(Scene(site, canvas_fonts(), opened))


def test_groups_and_a_focus_reach_across_pairs(qapp):
    site = main_site(parse(GROUPED))
    grouped = Scene(site, canvas_fonts(), ViewState(True))
    expected = [("a", "b", True), ("a", "c", True), ("b", "c", False), ("c", "y", True), ("x", "a", True)]
    assert drawn_links(grouped) == expected
    squash = site.index.producers["t"][0]
    focused = Scene(site, canvas_fonts(), ViewState(focus=frozenset({squash.id}), reach=1))
    assert ("MatMul", "Tanh", True) in drawn_links(focused)

    flat, quantize = Scene(site, canvas_fonts()), site.index.producers["mq"][0]
    assert [flat.diagram.cards[card].title for card in flat.cards_of(quantize.id)] == ["MatMul"]
    assert flat.highlight(Selection.of(quantize.id)).links.sum() == 2


def test_a_frame_has_the_colour_of_its_strongest_node(qapp):
    site = main_site(parse(GROUPED))
    scene = Scene(site, canvas_fonts(), ViewState(True, frozenset({("a",), ("b",)})))
    levels = {site.index.producers[name][0].id: level for name, level in (("t", 1), ("n", 0))}
    overlay = Overlay("Error", [("low", QColor("green")), ("high", QColor("red"))], levels)
    assert build_marks(scene, [], overlay).tints.frame_levels.tolist() == [NO_LEVEL, 1]


@pytest.mark.parametrize(
    ("nodes", "tag"),
    [
        ("d = DequantizeLinear(w, s) y = MatMul(x, d)", "w8"),
        ("c = Cast<to = 1>(w) d = Mul(c, s) y = MatMul(x, d)", "w8"),
        ("t = Transpose(w) d = DequantizeLinear(t, s) y = MatMul(x, d)", "w8"),
        ("q, k, p = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, p)", "int8"),
        ("y = com.microsoft.MatMulNBits<bits = 4, K = 2, N = 2, block_size = 16>(x, w, s)", "w4"),
        ("h = Cast<to = 10>(x) y = Neg(h)", "fp16"),
        ("q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Tanh(d)", None),
        ("y = MatMul(x, x)", None),
    ],
)
def test_the_precision_of_a_node(nodes, tag):
    model = parse(f"g (float[2, 2] x) => (y) {WEIGHTS} {{ {nodes} }}")
    precision = precision_of(main_site(model), model.graph.nodes[-1], infer_types(model))
    assert (precision and precision.tag) == tag
