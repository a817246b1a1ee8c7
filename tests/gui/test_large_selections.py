"""Work on each node of a large selection is done in the background."""

import threading

import pytest

from onnxgraft.gui.canvas import controller
from onnxgraft.gui.dialogs import extract, rename
from onnxgraft.gui.dialogs.row_pager import PAGE_ROWS, RowPager
from onnxgraft.gui.document import selected
from onnxgraft.gui.document.selection import Selection
from onnxgraft.gui.panels.inspector import several_page
from support.driver import rows, texts, wait_until

COUNT = PAGE_ROWS + 4
OUTPUTS = ", ".join(f"float[2] y{number}" for number in range(COUNT))
NODES = " ".join(f"y{number} = Elu<alpha = 0.5>(x)" for number in range(COUNT))


@pytest.fixture
def all_selected(user, written, monkeypatch):
    monkeypatch.setattr(selected, "_MAX_QUICK", 3)
    monkeypatch.setattr(extract, "_MAX_CUT_AT_ONCE", 3)
    user.open(written(f"g (float[2] x) => ({OUTPUTS}) {{ {NODES} }}")).settle(analysis=True)
    user.press("Ctrl+A")


@pytest.mark.usefixtures("all_selected")
def test_the_inspector_surveys_in_the_background_and_edits_all(user, monkeypatch):
    threads, survey = [], several_page.survey
    monkeypatch.setattr(
        several_page, "survey", lambda chosen: threads.append(threading.current_thread()) or survey(chosen)
    )
    user.type_into(user.tab.inspector.form.controls["Common attributes", "alpha", 0].line, "2")
    user.press("Return")
    assert {node.attribute("alpha").f for node in user.graph.nodes} == {2}
    assert {f"{COUNT} nodes", "Elu"} <= set(texts(user.tab.inspector))
    assert threads
    assert threading.main_thread() not in threads


@pytest.mark.usefixtures("all_selected")
def test_keys_in_quick_succession_act_in_their_order(user):
    user.press("Ctrl+C", "Esc", "Ctrl+V")
    assert len(user.graph.nodes) == 2 * COUNT
    user.press("Ctrl+A", "Ctrl+X", "Ctrl+V")
    assert len(user.graph.nodes) == 2 * COUNT
    assert user.document.stack.count() == 3


@pytest.mark.usefixtures("all_selected")
def test_an_extraction_renames_an_output_on_its_second_page(user):
    user.press("Ctrl+E")
    dialog = user.enter_dialog()
    wait_until(lambda: not dialog.cutting.is_busy)
    pager = dialog.findChild(RowPager)
    user.pick(pager, pager.itemText(1))
    user.type_into(dialog.rows[f"y{COUNT - 1}"].name, "last")
    user.confirm()
    assert user.graph.output_names[-1] == "last"


@pytest.mark.usefixtures("all_selected")
def test_a_new_node_reads_the_selection(user):
    user.press("Shift+A")
    wait_until(lambda: not user.tab.editor.picking.is_busy)
    assert len(user.add_node("Sum", key="").inputs) == COUNT


@pytest.mark.usefixtures("all_selected")
def test_many_values_are_renamed_with_a_preview_from_the_background(user, monkeypatch):
    monkeypatch.setattr(rename, "_MAX_PREVIEWED_AT_ONCE", 3)
    user.press("Ctrl+H")
    dialog = user.enter_dialog()
    user.type("y")
    user.press("Tab")
    user.type("z")
    wait_until(lambda: not dialog.previewing.is_busy)
    assert rows(dialog.preview, 1)[:2] == ["z0", "z1"]
    assert f"{COUNT} names will change." in texts(dialog)
    user.confirm()
    assert user.graph.output_names[-1] == f"z{COUNT - 1}"


@pytest.mark.usefixtures("all_selected")
def test_the_colours_of_many_nodes_are_placed_in_the_background(user, monkeypatch):
    monkeypatch.setattr(controller, "_MAX_MARKED_AT_ONCE", 3)
    user.document.select(Selection.of(user.graph.nodes[0].id))
    user.command("similar")
    wait_until(lambda: user.canvas.marks.tints, 20)
    assert (user.canvas.marks.tints.levels >= 0).sum() >= COUNT
