import numpy as np
import onnx
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QLabel

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.cards import CardKind
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.gui.canvas.view_state import ViewState, initial_view_state
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.document.selection import Selection
from onnxgraft.model import AddNode, ExtractFunction, Rename, load
from onnxgraft.model.analysis.modules.tree import module_tree
from onnxgraft.model.graph.sites import main_site
from support import oracle
from support.driver import caption
from support.geometry import edges_through_boxes, overlapping_boxes
from support.models import as_proto, parse, proto
from support.shared import REAL, real_model

LAYER = ("encoder", "layer.0")
ENTANGLED = """g (float[2] x) => (float[2] y) {
    ["/a/0"] a0 = Relu(x)  ["/b/0"] b0 = Neg(a0)  ["/a/1"] a1 = Add(a0, b0)  ["/b/1"] b1 = Add(b0, a1)
    loose = Abs(b1)  ["/a/2"] a2 = Relu(loose)  ["/b/2"] y = Add(a2, x) }"""


def titles(user, kind):
    return [card.title for card in user.canvas.scene.diagram.cards if card.kind is kind]


def assert_drawn_properly(scene):
    layout, diagram = scene.layout, scene.diagram
    routes = [layout.route(link) for link in range(len(diagram.links))]
    assert overlapping_boxes(layout.rects) == 0
    assert edges_through_boxes(layout.rects, [line for route in routes for line in route]) == 0
    assert [route[0][0].tolist() for route in routes] == layout.starts.tolist()
    assert [route[-1][-1].tolist() for route in routes] == layout.ends.tolist()
    for module, frame in zip(diagram.frame_modules, scene.frame_areas.tolist(), strict=True):
        inside = {card for node in module.nodes for card in scene.cards_of(node.id)}
        assert set(scene.cards_in(frame).tolist()) == inside


@pytest.mark.parametrize("name", [*REAL, "entangled"])
def test_groups_draw_properly_collapsed_half_expanded_and_expanded(qapp, name):
    site = main_site(parse(ENTANGLED) if name == "entangled" else load(real_model(name)))
    paths = [module.path for module in module_tree(site.graph).walk()]
    assert name != "entangled" or paths == [(), ("a",), ("b",)]
    for expanded in ((), paths[1::2], paths):
        assert_drawn_properly(Scene(site, canvas_fonts(), ViewState(True, frozenset(expanded))))


def test_a_large_model_opens_as_groups_which_expand_under_the_pointer(user):
    user.open(real_model("minilm"))
    assert titles(user, CardKind.GROUP) == ["(prelude)", "embeddings", *(f"layer.{at}" for at in range(6))]
    assert user.canvas.scene.diagram.cards[user.card(LAYER)].detail == "101 nodes · 1.8 M weights"
    place = user.on_screen(*user.canvas.scene.place(LAYER))
    user.double_click(user.point(LAYER))
    assert "attention" in titles(user, CardKind.GROUP)
    assert (user.on_screen(*user.canvas.scene.place(LAYER)) - place).manhattanLength() <= 2
    user.click(user.on_screen(*user.canvas.scene.layout.frames[-1][:2]) + QPoint(14, 14))
    assert (user.on_screen(*user.canvas.scene.place(LAYER)) - place).manhattanLength() <= 2
    assert "layer.0" in titles(user, CardKind.GROUP)
    user.press("G")
    assert not titles(user, CardKind.GROUP) and len(titles(user, CardKind.NODE)) == 491


def test_deleting_a_group_drops_a_transformer_layer(user):
    user.open(path := real_model("minilm")).click(LAYER)
    user.press("Shift+Del")
    assert titles(user, CardKind.GROUP) == ["(prelude)", "embeddings", *(f"layer.{at}" for at in range(1, 6))]
    expected = onnx.load(path)
    gone, given = (f"/{path}/LayerNorm/Add_1_output_0" for path in ("encoder/layer.0/output", "embeddings"))
    for node in expected.graph.node:
        node.input[:] = [given if name == gone else name for name in node.input]
    oracle.assert_same(oracle.run(as_proto(user.document.model)), oracle.run(expected))


def test_the_copy_of_a_group_is_a_group_of_its_own(user):
    user.open(real_model("minilm")).click(LAYER)
    user.press("Ctrl+D")
    assert {"layer.0", "layer.0-copy"} <= set(titles(user, CardKind.GROUP))
    assert [module.label for module in user.canvas.scene.diagram.frame_modules] == ["encoder"]
    assert user.canvas.scene.diagram.cards[user.card(("encoder", "layer.0-copy"))].outputs


def test_search_problems_and_colours_reach_into_collapsed_groups(user):
    user.open(real_model("minilm")).find("layer.3/attention/self/Softmax")
    assert user.canvas.rect().contains(user.point("/encoder/layer.3/attention/self/Softmax"))
    (node,) = user.document.selected.nodes
    user.press("Del")
    user.press("[")
    user.settle(analysis=True)
    assert user.card(("encoder",)) in user.canvas.marks.cards
    user.press("Ctrl+Z")
    user.document.set_overlay(
        Overlay("Time", [("low", QColor("blue")), ("high", QColor("red"))], {node.id: 1})
    )
    assert np.flatnonzero(user.canvas.marks.tints.levels == 1).tolist() == [user.card(("encoder",))]


def test_focus_shows_a_neighbourhood_and_shape_arithmetic_can_go(user):
    user.open(real_model("minilm")).find("layer.3/attention/self/Softmax")
    user.press("Shift+F")
    near = titles(user, CardKind.NODE)
    assert "Softmax" in near and len(near) < 15 and titles(user, CardKind.BEYOND)
    user.press("Shift+F", "G", "H")
    shapes = [at for at, card in enumerate(user.canvas.scene.diagram.cards) if card.title == "Shape"]
    assert shapes and user.canvas.scene.is_faded[shapes].all()
    user.press("H")
    assert {"Shape", "Concat"}.isdisjoint(titles(user, CardKind.NODE)) and titles(user, CardKind.NODE).count(
        "Reshape"
    ) == 24


def test_deep_in_a_group_the_canvas_says_which(user):
    user.open(real_model("minilm"))
    assert user.canvas.scene.modules_above(user.canvas.camera.area(user.canvas.size())) == []
    node = [node for node in user.graph.nodes if node.op_type == "Softmax"][1]
    user.document.show(user.document.site, Selection.of(node.id))
    user.settle()
    above = user.canvas.scene.modules_above(user.canvas.camera.area(user.canvas.size()))
    assert [module.label for module in above][:3] == ["encoder", "layer.1", "attention"]
    corner = user.canvas.grab().toImage().pixelColor(user.canvas.width() - 16, 21)
    assert corner == theme.current().tint


def test_dropping_a_first_layer_keeps_what_it_works_out_for_the_others(user, written):
    layer = """["/l{0}/split"] h{0} = Reshape(v{0}, shape) ["/l{0}/act"] a{0} = Tanh(h{0})
        ["/l{0}/join"] j{0} = Reshape(a{0}, size) ["/l{0}/add"] v{1} = Add(v{0}, j{0})"""
    head = "g (float[n, 4] v0) => (float[n, 4] v{}) <int64[3] shape = {{-1, 2, 2}}> {{ "
    shared = '["/l0/size"] size = Shape(v0)'
    texts = [
        f"{head.format(count)} {shared} {' '.join(layer.format(at, at + 1) for at in range(count))} }}"
        for count in (2, 1)
    ]
    user.open(written(texts[0])).press("G")
    user.click(("l0",))
    user.press("Shift+Del")
    assert "Kept 1 node that the rest of the graph also needs." in caption(user.tab.banner.findChild(QLabel))
    feeds = {"v0": np.arange(8, dtype=np.float32).reshape(2, 4) / 8}
    (got,), (expected,) = (
        oracle.run(version, feeds).values() for version in (as_proto(user.document.model), proto(texts[1]))
    )
    assert np.array_equal(got, expected)


def test_a_group_s_output_is_what_leaves_it_with_the_sizes_that_are_certain(user):
    user.open(real_model("minilm")).click(LAYER)
    user.press("O")
    _, added = user.graph.outputs
    assert added.name == "/encoder/layer.0/output/LayerNorm/Add_1_output_0"
    assert str(added.type) == "float32[batch_size × sequence_length × 384]"


def test_a_new_reader_and_a_missing_value_stand_in_the_group_of_their_neighbours(user):
    user.open(real_model("minilm")).find("layer.3/attention/self/Softmax")
    (softmax,) = user.document.selected.nodes

    def home(item):
        diagram = user.canvas.scene.diagram
        return diagram.frames[diagram.card_frames[user.canvas.scene.cards_of(item)[0]]].key

    assert home(user.add_node("Relu").id) == home(softmax.id) == ("encoder", "layer.3", "attention", "self")
    user.click(softmax.name)
    user.press("Del")
    assert home(softmax.outputs[0])[-1] == "self"
    assert_labels_stay_in_their_frames(user)


def assert_labels_stay_in_their_frames(user):
    user.settle(analysis=True)
    scene, labels = user.canvas.scene, list(user.canvas.labels.within(user.canvas.scene.bounds))
    assert len(labels) > 20
    for label in labels:
        end = label.x + canvas_fonts().label.width(label.text)
        for left, top, right, bottom in scene.frame_areas.tolist():
            assert not (top < label.y < bottom and (label.x < left < end or label.x < right < end))


def test_the_focus_outlives_its_centre(user):
    user.open(real_model("minilm")).find("layer.3/attention/self/Softmax")
    user.press("Shift+F", "Ctrl+D")
    assert titles(user, CardKind.NODE).count("Softmax") == 2
    user.press("Ctrl+Z")
    user.click("/encoder/layer.3/attention/self/Softmax")
    user.press("Shift+Del")
    assert "Softmax" not in (near := titles(user, CardKind.NODE)) and "MatMul" in near and len(near) < 25


def test_a_model_of_mostly_nameless_nodes_opens_flat():
    def view_state(named):
        names = (f"/b{at // 30}/n{at}" * (at % 10 < named) for at in range(300))
        nodes = (f'["{name}"] v{at + 1} = Add(v{at}, v{max(0, at - 5)})' for at, name in enumerate(names))
        return initial_view_state(
            parse(f"g (float[2] v0) => (float[2] v300) {{ {' '.join(nodes)} }}").graph, may_group=True
        )

    assert view_state(9).is_grouped and not view_state(1).is_grouped


def test_a_collapsed_group_shows_the_sum_of_what_adds_up(user):
    user.open(real_model("minilm"))
    (layer,) = (module for module in module_tree(user.graph).walk() if module.path == LAYER)
    legend, levels = [("low", QColor("blue")), ("high", QColor("red"))], dict.fromkeys(layer.ids, 0)
    user.document.set_overlay(Overlay("Time", legend, levels, combined_level=lambda ids: int(len(ids) > 100)))
    assert (
        user.canvas.marks.tints.levels.tolist().count(1)
        == user.canvas.marks.tints.levels[user.card(LAYER)]
        == 1
    )


def test_a_group_is_moved_by_its_title_and_stays_there_when_it_is_collapsed(user):
    user.open(real_model("minilm")).double_click(user.point(LAYER))
    before, step = user.canvas.scene, QPoint(300, 0)
    at = [frame.key for frame in before.diagram.frames].index(LAYER)
    title = user.on_screen(*before.layout.frames[at, :2]) + QPoint(40, 12)
    user.drag(title, title + step)
    scene, shift = user.canvas.scene, [round(300 / user.canvas.camera.zoom), 0]
    inside = before.cards_in(before.frame_areas[at].tolist())
    assert (scene.layout.frames[at] - before.layout.frames[at]).tolist() == [*shift, 0, 0]
    assert np.flatnonzero((scene.layout.rects != before.layout.rects).any(axis=1)).tolist() == inside.tolist()
    assert scene.frame_areas[0, 2] > scene.frame_areas[at, 2]  # the frame around it has grown
    for link in np.flatnonzero(np.isin(scene.link_cards, inside).all(axis=1)).tolist():
        assert np.allclose(scene.layout.route(link)[0], before.layout.route(link)[0] + shift)
    user.double_click(title + step)
    scene = user.canvas.scene
    assert scene.place(LAYER)[0] > scene.place(("encoder", "layer.1"))[0] + 200


def test_the_outline_opens_down_to_the_selection(user):
    user.open(real_model("minilm")).find("layer.3/attention/self/Softmax")
    assert [item.text(0) for item in user.tab.outline.selectedItems()] == ["self"]


def with_a_stretch(length):
    """Two modules, and so many nodes of the model's own between them."""
    names = [*(f"/a/{at}" for at in range(120)), *(f"/{at}" for at in range(length))]
    names += (f"/b/{at}" for at in range(120))
    nodes = " ".join(f'["{name}"] v{at + 1} = Relu(v{at})' for at, name in enumerate(names))
    return f"g (float[2] v0) => (float[2] v{len(names)}) {{ {nodes} }}"


def test_a_long_stretch_between_modules_is_gathered_and_outlasts_a_cut(user, written):
    user.open(written(with_a_stretch(20)))
    assert titles(user, CardKind.GROUP) == ["a", "(after a)", "b"] and not titles(user, CardKind.NODE)
    user.double_click(user.point(("(after a)",)))
    user.click("/0")
    user.press("Del")
    assert [module.label for module in user.canvas.scene.diagram.frame_modules] == ["(after a)"]
    assert len(titles(user, CardKind.NODE)) == 19


@pytest.mark.parametrize(
    ("edit", "expanded"),
    [(Rename(nodes={"/3": "/b/moved"}), "b"), (AddNode("Neg", ["v123"], splice=True), "(after a)")],
)
def test_an_edit_hides_no_node_that_was_to_be_seen(user, written, edit, expanded):
    user.open(written(with_a_stretch(12)))
    seen = {card.item for card in user.canvas.scene.diagram.cards if card.kind is CardKind.NODE}
    user.document.apply(edit)
    user.settle()
    assert len(seen) == 12 and seen <= {card.item for card in user.canvas.scene.diagram.cards}
    assert [module.label for module in user.canvas.scene.diagram.frame_modules] == [expanded]


def test_a_layer_that_is_made_a_function_and_inlined_is_back_under_its_names(user):
    user.open(real_model("minilm")).click(LAYER)
    names, groups = {node.name for node in user.graph.nodes}, set(titles(user, CardKind.GROUP))
    nodes = list(map(user.document.site.reference, user.document.selected.nodes))
    user.document.apply(ExtractFunction("Layer", nodes=nodes), new_at=())
    user.settle()
    user.press("I")
    assert not user.document.model.functions
    assert {node.name for node in user.graph.nodes} == names and set(titles(user, CardKind.GROUP)) == groups


def test_a_new_module_beside_the_only_one_collapses_no_group(user, written):
    user.open(written(with_a_stretch(0).replace('["/', '["/net/')))
    user.document.apply(Rename(nodes={f"/net/b/{at}": f"/head/{at}" for at in range(115, 120)}))
    user.settle()
    assert set(titles(user, CardKind.GROUP)) == {"a", "b", "head"}


def test_a_layer_s_own_inputs_and_outputs_are_counted_on_its_card_and_shown_inside(user, written):
    layer = """["/l.{0}/cat"] present{0} = Add(past{0}, h{0})  ["/l.{0}/a"] a{0} = Relu(present{0})
        ["/l.{0}/b"] h{1} = Neg(a{0})"""
    inputs, outputs = ("".join(f", float[2] {stem}{at}" for at in range(70)) for stem in ("past", "present"))
    nodes = " ".join(layer.format(at, at + 1) for at in range(70))
    user.open(written(f"g (float[2] h0 {inputs}) => (float[2] h70 {outputs}) {{ {nodes} }}"))
    assert (titles(user, CardKind.INPUT), titles(user, CardKind.OUTPUT)) == (["h0"], ["h70"])
    assert user.canvas.scene.diagram.cards[user.card(("l.5",))].detail == "3 nodes · 1 input · 1 output"
    user.find("past41")
    user.click("present41")
    assert user.document.selection == Selection.of("present41")
    scene = user.canvas.scene
    inside = [scene.diagram.cards[at].title for at in scene.cards_in(scene.frame_areas[0].tolist())]
    assert sorted(inside) == ["Add", "Neg", "Relu", "past41", "present41"]


def test_a_branch_s_layers_count_the_caches_and_weights_that_they_capture(qapp):
    layer = """["/size/{0}"] s{0} = Shape(past{0})  ["/l.{0}/a"] a{0} = Add(past{0}, h{0})
        ["/l.{0}/b"] b{0} = Mul(a{0}, w)  ["/l.{0}/c"] h{1} = Reshape(b{0}, s{0})"""
    inputs = "".join(f", float[2] past{at}" for at in range(9))
    nodes = " ".join(layer.format(at, at + 1) for at in range(9))
    main = main_site(
        parse(f"""g (bool c, float[2] h0 {inputs}) => (float[2] y) <float[2] w = {{1, 2}}> {{
        y = If(c) <then_branch = t () => (float[2] h9) {{ {nodes} }},
                   else_branch = e () => (float[2] n) {{ n = Neg(h0) }}> }}""")
    )
    site = next(main.bodies(main.graph.nodes[0]))
    cards = Scene(site, canvas_fonts(), ViewState(True)).diagram.cards
    assert [card.item for card in cards if card.kind is CardKind.OUTER] == ["h0"]
    assert {card.detail for card in cards if card.title.startswith("l.")} == {"3 nodes · 2 weights · 1 input"}
    cards = Scene(site, canvas_fonts(), ViewState(True, frozenset({("size",)}))).diagram.cards
    assert sum(card.kind is CardKind.OUTER for card in cards) == 10
