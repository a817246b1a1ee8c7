import threading

import onnx
import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QFileOpenEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from onnxgraft import resources
from onnxgraft.gui.settings import Settings
from onnxgraft.model import Insert, Rename
from onnxgraft.model.graph import progress
from support import oracle
from support.driver import LEFT, PLAIN, choose_file, texts, wait_until
from support.models import CHAIN, model_with_payloads, parse, proto


def pushing(role):
    return lambda box: QTest.mouseClick(box.button(getattr(box.StandardButton, role)), LEFT)


def modified(user, path):
    user.open(path).click("dropout")
    user.press("Shift+Del")


def test_the_welcome_view_opens_the_example_which_is_never_overwritten(user, tmp_path):
    original = resources.EXAMPLE.read_bytes()
    user.push("Try the example")
    user.click("dropout")
    user.answer(choose_file(tmp_path / "mine"))
    user.press("Shift+Del", "Ctrl+S")
    assert resources.EXAMPLE.read_bytes() == original
    assert len(onnx.load(tmp_path / "mine.onnx").graph.node) == 9
    assert user.window.workspace.tab_bar.tabText(0) == "mine.onnx"


def test_open_by_dialog_then_from_the_recent_files(user, example):
    user.answer(choose_file(example))
    user.press("Ctrl+O")
    user.activate()
    assert user.document.path == example
    user.press("Ctrl+W")
    assert Settings().recent == [example]
    user.push(f"{example.parent.name}/{example.name}")
    assert user.document.is_open


@pytest.mark.filterwarnings("ignore:.*QDragEnterEvent")  # PySide6 6.8 takes no QPointF
def test_dropped_files_get_a_tab_each_and_only_one(user, example, written):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in (example, written(CHAIN), example)])
    QApplication.sendEvent(
        user.window, QDragEnterEvent(QPoint(9, 9), Qt.DropAction.CopyAction, data, LEFT, PLAIN)
    )
    QApplication.sendEvent(
        user.window, QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, LEFT, PLAIN)
    )
    user.settle()
    assert (len(user.window.workspace.tabs), user.graph.name) == (2, "classifier")
    user.press("Ctrl+Tab")
    assert user.graph.name == "g"


def test_a_file_that_is_no_model_gets_a_message_and_no_tab(user, tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    user.open(tmp_path / "m.onnx")
    assert "Git LFS pointer" in QApplication.activeModalWidget().informativeText()
    assert user.window.workspace.tabs == []


@pytest.mark.parametrize("keys", ["Ctrl+W", "Ctrl+Q"])
@pytest.mark.parametrize(("answer", "tabs", "nodes"), [("Cancel", 1, 10), ("Discard", 0, 10), ("Save", 0, 9)])
def test_closing_asks_before_changes_are_lost(user, example, keys, answer, tabs, nodes):
    modified(user, example)
    user.answer(pushing(answer))
    user.press(keys)
    assert (len(user.window.workspace.tabs), len(onnx.load(example).graph.node)) == (tabs, nodes)
    wait_until(lambda: user.window.isVisible() == (keys == "Ctrl+W" or answer == "Cancel"))


def test_a_failed_save_keeps_the_tab_and_its_changes(user, example, tmp_path):
    (tmp_path / "folder").mkdir()
    modified(user, example.rename(tmp_path / "folder/model.onnx"))
    (tmp_path / "folder").rename(tmp_path / "moved")
    user.answer(pushing("Save"))
    user.press("Ctrl+W")
    assert "not saved" in QApplication.activeModalWidget().text()
    assert user.document.is_modified


def test_a_long_save_shows_progress_leaves_the_window_alive_and_can_be_cancelled(user, example, monkeypatch):
    def endless(*_, **__):
        while not threading.Event().wait(0.01):
            progress.report(1, 4)

    modified(user, example)
    monkeypatch.setattr("onnxgraft.model.save", endless)
    QTest.keyClick(user.canvas, Qt.Key.Key_S, Qt.KeyboardModifier.ControlModifier)
    status = user.window.status
    wait_until(lambda: status.cancel.isVisible() and status.progress.value() == 250)
    QTest.mouseClick(user.canvas, LEFT, PLAIN, user.point("pool"))
    assert user.selected() == {"pool"}
    user.push("Cancel")
    assert user.document.is_modified


@pytest.mark.parametrize(("answer", "nodes"), [("Cancel", 10), ("Save", 9)])
def test_a_model_with_errors_is_saved_after_a_warning(user, example, answer, nodes):
    user.open(example).click("dropout")
    user.answer(pushing(answer))
    user.press("Del", "Ctrl+S")
    assert len(onnx.load(example).graph.node) == nodes


def test_another_programs_change_is_not_overwritten_unasked_and_can_be_reloaded(user, example, written):
    modified(user, example)
    written(CHAIN).replace(example)
    user.answer(pushing("Cancel"))
    user.press("Ctrl+S")
    user.activate()
    user.answer(pushing("Discard"))
    user.press("F5")
    assert user.graph.name == "g"


def test_settings_of_version_1_are_read(user, tmp_path):
    file = tmp_path / "settings/onnxgraft/settings.ini"
    file.parent.mkdir(parents=True)
    file.write_text('[General]\nrecent=/a.onnx, "/b,c.onnx"\ntheme=dark\nversion=1\n')
    assert (Settings().theme, [path.name for path in Settings().recent]) == ("dark", ["a.onnx", "b,c.onnx"])


def test_a_new_model_closes_unasked_and_saves_as_one_that_onnxruntime_loads(user, tmp_path):
    user.push("New model")
    user.press("Ctrl+W", "Ctrl+N")
    assert len(user.window.workspace.tabs) == 1
    user.document.apply(Insert(parse(CHAIN)))
    user.answer(choose_file(tmp_path / "new"))
    user.press("Ctrl+S")
    oracle.assert_same(oracle.run(tmp_path / "new.onnx"), oracle.run(proto(CHAIN)))


def test_a_fresh_export_is_noticed_and_the_edits_are_replayed_on_it(user, written):
    path = written(model_with_payloads(), "m.onnx")
    user.open(path).document.apply(Rename(values={"y": "result"}))
    user.settle()
    onnx.save(model_with_payloads(seed=1), path)
    wait_until(lambda: "Reload and replay my edits" in texts(user.tab.banner))
    user.push("Reload and replay my edits")
    user.press("Ctrl+S")
    assert len(user.window.workspace.tabs) == 1
    assert oracle.run(path)["result"].tolist() == oracle.run(model_with_payloads(seed=1))["y"].tolist()


@pytest.mark.parametrize(("answer", "seed"), [("Cancel", 1), ("Save", 0)])
def test_a_replaced_data_file_is_noticed_and_not_reverted_unasked(user, tmp_path, answer, seed):
    (tmp_path / "new").mkdir()
    path = tmp_path / "m.onnx"
    for version, place in enumerate((path, tmp_path / "new/m.onnx")):
        onnx.save(model_with_payloads(version), place, save_as_external_data=True, location="weights.bin")
    user.open(path).document.apply(Rename(nodes={"first": "one"}))
    user.settle()
    (tmp_path / "new/weights.bin").replace(tmp_path / "weights.bin")
    wait_until(lambda: "Another program has changed weights.bin." in texts(user.tab.banner))
    user.answer(pushing(answer))
    user.press("Ctrl+S")
    raw = next(tensor for tensor in onnx.load(path).graph.initializer if tensor.name == "raw")
    assert raw.raw_data == model_with_payloads(seed).graph.initializer[0].raw_data
    assert bool(user.document.changed_on_disk) == (answer == "Cancel")


@pytest.mark.parametrize(
    ("answer", "kept"), [("Cancel", ["A", "b", "C"]), ("Leave them out", ["z", "b", "C"])]
)
def test_edits_that_no_longer_fit_are_left_out_only_with_consent(user, written, answer, kept):
    user.open(written(CHAIN))
    for name in "ac":
        user.document.apply(Rename(nodes={name: name.upper()}))
    user.settle()
    written(CHAIN.replace("[a]", "[z]"))
    user.answer(lambda box: user.push(answer, box))
    user.press("Ctrl+F5")
    assert [[node.name for node in tab.document.model.graph.nodes] for tab in user.window.workspace.tabs] == [
        kept
    ]


@pytest.mark.parametrize(
    ("answer", "names"), [("All 2", ["A", "b", "C"]), ("The 1 unsaved", ["a", "b", "C"])]
)
def test_after_a_save_the_user_says_which_edits_to_replay(user, written, answer, names):
    user.open(written(CHAIN)).document.apply(Rename(nodes={"a": "A"}))
    user.press("Ctrl+S")
    user.document.apply(Rename(nodes={"c": "C"}))
    user.settle()
    written(CHAIN)
    user.answer(lambda box: user.push(answer, box))
    user.press("Ctrl+F5")
    assert [node.name for node in user.graph.nodes] == names


def test_one_missing_data_file_is_located_and_the_others_are_found_beside_it(user, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    onnx.save(
        model_with_payloads(),
        tmp_path / "elsewhere/m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
    )
    path = (tmp_path / "elsewhere/m.onnx").rename(tmp_path / "m.onnx")
    user.open(path)
    wait_until(lambda: "is missing" in user.tab.banner.message.text())
    user.answer(choose_file(tmp_path / "elsewhere/inner"))
    user.push("Locate…")
    user.activate()
    user.press("Ctrl+S")
    oracle.assert_same(oracle.run(path), oracle.run(model_with_payloads()))


@pytest.mark.filterwarnings("ignore:The model has")
def test_a_newer_opset_opens_with_a_warning(user, written):
    user.open(written('<ir_version: 10, opset_import: ["": 99]>' + CHAIN))
    wait_until(lambda: "opset 99" in user.tab.banner.message.text())


def test_a_file_open_event_as_macos_sends_it(qapp, example):
    opened = []
    qapp.file_opened.connect(opened.append)
    QApplication.sendEvent(qapp, QFileOpenEvent(str(example)))
    assert opened == [example]


def test_several_wrong_files_get_one_message(user, tmp_path):
    (tmp_path / "empty.onnx").touch()
    for path in (tmp_path / "empty.onnx", tmp_path):
        user.window.files.open(path)
    wait_until(lambda: not user.window.workspace.tabs)
    box = user.enter_dialog()
    assert "is empty" in box.informativeText() and "is a folder" in box.informativeText()
    user.press("Return")
    assert not QApplication.activeModalWidget()


def test_a_deleted_file_is_noticed_and_can_be_saved_again(user, written):
    whole = (path := written(model_with_payloads())).read_bytes()
    user.open(path)
    path.unlink()
    wait_until(lambda: "moved or deleted" in user.tab.banner.message.text())
    user.press("Esc")
    assert not user.tab.banner.isVisible()
    user.press("Ctrl+S")
    assert path.read_bytes() == whole
