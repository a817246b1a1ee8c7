import pytest
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QHelpEvent, QNativeGestureEvent, QPointingDevice, QTextDocument
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QToolTip

from onnxgraft.gui import theme
from onnxgraft.gui.canvas.cards import CardKind
from onnxgraft.gui.canvas.scene import Hit
from onnxgraft.gui.document.overlay import Overlay
from onnxgraft.gui.document.selection import Selection
from onnxgraft.model.graph.sites import all_sites
from support.driver import CTRL, LEFT, MIDDLE, PLAIN, RIGHT, SHIFT, spin, texts, wait_until
from support.models import BRANCHES, CHAIN
from support.shared import IS_FULL, public_models, real_model

EMPTY = QPoint(20, 20)


def lit_edges(canvas):
    return {canvas.scene.diagram.wire(link).value for link in canvas.highlight.links.nonzero()[0]}


def test_click_shift_click_and_click_on_nothing(user, written):
    user.open(written(CHAIN)).click("a")
    assert (user.selected(), lit_edges(user.canvas)) == ({"a"}, {"x", "h"})
    user.click("c", SHIFT)
    assert user.selected() == {"a", "c"}
    user.click("a", SHIFT)
    assert (user.selected(), lit_edges(user.canvas)) == ({"c"}, {"k", "y"})
    user.click(EMPTY)
    assert user.selected() == set()


def test_rubber_band(user, written):
    user.open(written(CHAIN))
    user.drag(user.point("a") - QPoint(200, 5), user.point("b"))
    assert user.selected() == {"a", "b"}
    user.drag(user.point("y") + QPoint(200, 5), user.point("y"), modifier=SHIFT)
    assert user.selected() == {"a", "b", "y"}


def test_a_row_selects_its_weight(user, example):
    user.open(example).click(user.point("stem", row=1))
    assert user.selected() == {"stem_bias"}
    assert {"Weight", "float32[8]"} <= set(texts(user.tab.inspector))


def test_captures_are_edges_and_outer_values_are_pills(user, written):
    diagram = user.open(written(BRANCHES)).canvas.scene.diagram
    assert [diagram.wire(link).value for link in diagram.is_capture.nonzero()[0]] == ["h"]
    user.double_click(user.point("branch"))
    assert user.canvas.scene.diagram.cards[user.card("h")].kind is CardKind.OUTER


def test_inferred_types_appear_on_edges(user, example):
    user.open(example).settle(analysis=True)
    labels = {label.value: label.text for label in user.canvas.labels.within(user.canvas.scene.bounds)}
    assert labels["embedding"] == "float32[batch × 8]"


def test_edges_show_short_sizes_and_the_inspector_the_exact_ones(user, written):
    text = """g (float[batch_size, 1, height] x) => (float[?, ?, ?] y) <float[1, 1, 1] w = {1}> {
        h = Conv<strides = [2]>(x, w)  y = Relu(h) }"""
    user.open(written(text)).settle(analysis=True)
    labels = {label.value: label.text for label in user.canvas.labels.within(user.canvas.scene.bounds)}
    assert labels["h"] == "float32[N × 1 × H/2]"
    user.click(user.edge_point("h"))
    exact = "float32[batch_size × 1 × (height + 1)//2]"
    wait_until(lambda: {exact, "N × 1 × H/2"} <= set(texts(user.tab.inspector)))


def test_panning(user, example):
    start = user.open(example).point("pool")
    user.drag(EMPTY, EMPTY + QPoint(30, 10), RIGHT)
    user.drag(EMPTY, EMPTY + QPoint(30, 10), MIDDLE)
    QTest.keyPress(user.canvas, Qt.Key.Key_Space)
    user.drag(EMPTY, EMPTY + QPoint(30, 10), LEFT)
    QTest.keyRelease(user.canvas, Qt.Key.Key_Space)
    user.scroll(EMPTY, QPoint(0, -120))
    user.scroll(EMPTY, QPoint(8, 8), pixels=QPoint(3, 4))
    user.press("Right")
    assert (user.point("pool") - start - QPoint(90 + 3 - 80, 30 - 120 + 4)).manhattanLength() <= 2
    assert not QApplication.activePopupWidget()


def test_zooming_keeps_the_point_under_the_pointer(user, example):
    point = user.open(example).point("pool")
    zoom, at = user.canvas.camera.zoom, QPointF(point)
    user.scroll(point, QPoint(0, 240), CTRL)
    pinch = Qt.NativeGestureType.ZoomNativeGesture
    device = QPointingDevice.primaryPointingDevice()
    QApplication.sendEvent(user.canvas, QNativeGestureEvent(pinch, device, 2, at, at, at, 0.5, QPointF()))
    assert user.canvas.camera.zoom > 2 * zoom
    assert (user.point("pool") - point).manhattanLength() <= 4
    user.press("0", "-")
    assert user.canvas.camera.zoom == pytest.approx(0.8)


def test_the_minimap_jumps_and_goes_when_everything_is_in_view(user):
    minimap = user.open(real_model("minilm")).canvas.minimap
    QTest.mouseClick(minimap, LEFT, pos=QPoint(30, minimap.height() - 8))
    user.point("last_hidden_state")
    user.press("F")
    assert not minimap.isVisible()
    user.point("input_ids")


def test_search_finds_operators_and_reaches_into_bodies(user, example):
    user.open(example).press("Ctrl+F")
    user.type("conv")
    assert user.window.search.results.topLevelItemCount() == 2
    user.press("Down", "Return")
    assert user.selected() == {"block"}
    user.find("softmax")
    assert (user.document.site.attribute, user.selected()) == ("then_branch", {"soft"})


def test_the_outline_goes_to_an_output(user):
    model = user.open(real_model("minilm")).tab.outline.model()
    user.click_row(user.tab.outline, model.index(0, 0, model.index(1, 0)))
    assert user.selected() == {"last_hidden_state"}
    user.point("last_hidden_state")


def test_the_inspector_shows_attributes_and_links_to_values(user, example):
    user.open(example).click("stem")
    assert {"Conv", "strides", "W"} <= set(texts(user.tab.inspector))
    assert user.tab.inspector.form.controls["Attributes", "strides", 0].line.text() == "[2, 2]"
    user.push(str(user.graph.inputs[0].type), user.tab.inspector)
    assert user.selected() == {"image"}


def test_markup_in_names_stays_text(user, written):
    name = "<b>&amp;</b>"
    point = user.open(written(CHAIN.replace("x", f'"{name}"'), "a&b.onnx")).point(name)
    QApplication.sendEvent(
        user.canvas, QHelpEvent(QEvent.Type.ToolTip, point, user.canvas.mapToGlobal(point))
    )
    shown = QTextDocument()
    shown.setHtml(QToolTip.text())
    assert name in shown.toPlainText()
    assert name in texts(user.tab.inspector)
    assert user.window.workspace.tab_bar.tabText(0) == "a&&b.onnx"


def test_the_theme_follows_the_system_unless_one_is_chosen(user, example, monkeypatch):
    hints = QApplication.styleHints()
    user.open(example)
    monkeypatch.setattr(hints, "colorScheme", lambda: Qt.ColorScheme.Dark)
    hints.colorSchemeChanged.emit(Qt.ColorScheme.Dark)
    assert user.canvas.grab().toImage().pixelColor(1, 1).lightness() < 60
    user.window.choose_theme("light")
    assert user.canvas.grab().toImage().pixelColor(1, 1) == theme.named("light").canvas


@pytest.mark.parametrize("path", public_models(sample=20)[:: 1 if IS_FULL else 3])
def test_every_graph_is_drawn_and_everything_can_be_inspected(user, path):
    user.open(path).settle(analysis=True)
    for site in list(all_sites(user.document.model))[:6]:
        user.document.show(site)
        user.settle()
        assert user.canvas.scene.site.graph is site.graph
        for item in [*site.index.nodes, *site.index.defined_names(), *site.index.free_names][-24:]:
            user.document.show(site, Selection.of(item))
            assert user.tab.inspector.form.fields
        user.window.grab()


def test_a_long_edge_is_highlighted_all_the_way(user, written):
    user.open(written(CHAIN.replace("Abs(k)", "Add(k, x)"))).click("c")
    curves = user.canvas.highlight.edges.within(user.canvas.scene.bounds).curves
    beside_b = user.canvas.scene.card_areas[user.card("b"), 1] + 5
    assert ((curves[:, 0, 1] < beside_b) & (curves[:, 3, 1] > beside_b)).any()


def test_a_node_held_at_the_edge_scrolls_the_canvas_until_it_is_let_go(user, example):
    canvas = user.open(example).canvas
    start, before = user.point("stem"), canvas.camera
    QTest.mousePress(canvas, LEFT, PLAIN, start)
    QTest.mouseMove(canvas, edge := QPoint(start.x(), canvas.height() - 4))
    wait_until(lambda: canvas.camera != before, seconds=10)
    user.press("Esc")
    QTest.mouseRelease(canvas, LEFT, PLAIN, edge)
    after = canvas.camera
    spin(100)
    assert canvas.camera == after


def test_going_to_an_outer_value_leaves_the_nodes_of_the_body_unselected(user, written):
    text = """g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { a = Relu(x) },
                   else_branch = e () => (float[2] b) { b = Neg(x) }> }"""
    document = user.open(written(text)).document
    document.enter(document.site.enterable_sites(*user.graph.nodes)[0])
    user.settle()
    document.select(Selection.of(user.graph.nodes[0].id, "x"))
    user.tab.controller.activate(Hit("x"))
    user.settle()
    assert document.site.is_main and user.selected() == {"x"}


def test_the_legend_does_not_cover_the_top_card(user, written):
    nodes = " ".join(f"v{number + 1} = Relu(v{number})" for number in range(60))
    user.open(written(f"g (float[2] v0) => (float[2] v60) {{ {nodes} }}"))
    user.document.set_overlay(Overlay("A title that reaches past the middle of the canvas. " * 2, [], {}))
    for _ in range(2):
        assert user.point("v0").y() - 13 > user.tab.legend.geometry().bottom()
        user.press("End", "Home")
