import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from PySide6.QtGui import QImage

from onnxgraft import resources
from onnxgraft.cli.main import main
from onnxgraft.gui import qt_diagnostics
from support import oracle
from support.geometry import edges_through_boxes, overlapping_boxes
from support.models import BRANCHES, proto
from support.shared import REAL, case, public_models, real_model


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_example(tmp_path, monkeypatch, qapp):
    monkeypatch.chdir(tmp_path)
    shutil.copy(resources.EXAMPLE, "m.onnx")


def in_new_process(*arguments, **environment):
    base = {
        key: value
        for key, value in os.environ.items()
        if key not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    }
    command = [sys.executable, "-m", "onnxgraft.cli", *arguments]
    return subprocess.run(command, env=base | environment, capture_output=True, text=True, timeout=120)


def test_info(capsys):
    assert main(["info", "m.onnx"]) == 0
    assert "float32[batch × 10]" in capsys.readouterr().out
    assert main(["info", "m.onnx", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["inputs"][0] == {"name": "image", "type": "float32", "shape": ["batch", 3, 32, 32]}
    assert (report["opsets"], report["operators"]["Conv"]) == ({"ai.onnx": 18, "example": 1}, 2)
    assert report["weights"]["parameters"] == 216 + 8 + 576 + 64 + 80 + 10 + 2


@pytest.mark.parametrize(
    "line",
    [
        "apply r.json m.onnx -o r.json",
        "apply link.json m.onnx -o r.json",
        "run m.onnx --feeds in.npz -o in.npz",
        "run m.onnx --feed image in.npy -o in.npy",
        "insert m.onnx guest.onnx -o guest.onnx",
        "replace m.onnx --find guest.onnx --as-function F -o ./guest.onnx",
        "m.png --screenshot m.png",
    ],
)
def test_no_command_writes_over_what_it_reads(line, tmp_path, capsys):
    (tmp_path / "r.json").write_text('{"onnxgraft_recipe": 1, "steps": []}')
    (tmp_path / "link.json").symlink_to("r.json")
    np.save("in.npy", np.zeros((1, 3, 32, 32), np.float32))
    np.savez("in.npz", image=np.load("in.npy"))
    for copy in ("guest.onnx", "m.png"):
        shutil.copy("m.onnx", copy)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(line.split()) == 2
    assert "this command reads it" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "line", ["save m.onnx -o new/", "run m.onnx -o new.npz/", "render m.onnx -o new.svg/"]
)
def test_an_output_that_ends_in_a_slash_is_refused(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert "names a folder" in capsys.readouterr().err
    assert os.listdir() == ["m.onnx"]  # noqa: PTH208


def test_rename_and_delete_in_place():
    expected = oracle.run("m.onnx")["scores"]
    assert main(["rename", "m.onnx", "-o", "m.onnx", "--value", "scores", "p", "--node", "dropped", "d"]) == 0
    assert main(["delete", "m.onnx", "-o", "m.onnx", "--node", "d", "--reconnect", "--external-data"]) == 0
    oracle.check("m.onnx")
    oracle.assert_same(oracle.run("m.onnx"), {"p": expected})
    assert "Dropout" not in [node.op_type for node in onnx.load("m.onnx").graph.node]


def test_scope_picks_among_bodies(capsys):
    onnx.save(proto(BRANCHES), "b.onnx")
    command = ["rename", "b.onnx", "-o", "out.onnx", "--value", "t", "mine"]
    assert main(command) == 2
    label = capsys.readouterr().err.split()[-1]
    assert main([*command, "--scope", label]) == 0
    assert onnx.load("out.onnx").graph.node[1].attribute[1].g.node[0].output == ["mine"]


def test_deleting_without_reconnecting_warns(capsys):
    assert main(["delete", "m.onnx", "-o", "out.onnx", "--node", "dropout"]) == 0
    assert "'dropped'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rename m.onnx -o out.onnx --value scoers p", "Did you mean 'scores'"),
        ("rename m.onnx -o out.onnx --value scores image", "an input has that name"),
        ("rename m.onnx -o out.onnx --value scores p --value scores q", "given twice"),
        ("rename m.onnx -o out.onnx", "Nothing to rename"),
        ("save nothing.onnx -o out.onnx", "does not exist"),
        ("save m.onnx -o out.onnx --embed --external-data", "not allowed with"),
        ("render m.onnx -o out.gif", "must end in"),
        ("renmae m.onnx -o out.onnx", "did you mean rename"),
    ],
)
def test_a_refusal_is_one_message_and_no_file(command, message, capsys, tmp_path):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(command.split()))
    error = capsys.readouterr().err
    assert (stop.value.code, error.count("\n")) == (2, 1)
    assert message in error
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_names_that_are_not_text_are_printed():
    assert in_new_process("info", str(case("awkward_names")), PYTHONIOENCODING="ascii").returncode == 0


def test_render_needs_no_display(tmp_path):
    for name in ("g.png", "g.pdf"):
        assert in_new_process("render", "m.onnx", "-o", name).returncode == 0
    assert QImage("g.png").height() > 700
    assert (tmp_path / "g.pdf").read_bytes().startswith(b"%PDF")


def test_names_stay_text_in_svg():
    name = "<script>&amp;</script>"
    main(["rename", "m.onnx", "-o", "m.onnx", "--value", "image", name])
    assert main(["render", "m.onnx", "-o", "g.svg"]) == 0
    shown = [element.text for element in ElementTree.parse("g.svg").iterfind(".//{*}text")]
    assert name in shown
    assert "float32[batch × 8 × 16 × 16]" in shown


def assert_drawn_cleanly(path, tmp_path):
    assert main(["render", str(path), "-o", "g.json", "--flat"]) == 0
    drawing = json.loads((tmp_path / "g.json").read_text())
    rects = [[box[key] for key in ("x", "y", "width", "height")] for box in drawing["boxes"]]
    assert overlapping_boxes(rects) == 0
    assert edges_through_boxes(rects, [edge["points"] for edge in drawing["edges"]]) == 0
    return drawing


@pytest.mark.parametrize("name", REAL)
def test_real_models_are_drawn_cleanly_and_whole(name, tmp_path):
    drawing = assert_drawn_cleanly(real_model(name), tmp_path)
    graph = onnx.load(real_model(name), load_external_data=False).graph
    computed = [node for node in graph.node if node.op_type != "Constant"]
    assert len(drawing["boxes"]) >= len(computed) + len(graph.output)
    read = {value for node in computed for value in node.input}
    assert {edge["value"] for edge in drawing["edges"]} >= read & {
        value for node in computed for value in node.output
    } - {""}


@pytest.mark.parametrize("path", public_models(sample=60))
def test_public_models_are_drawn_cleanly(path, tmp_path):
    assert main(["info", str(path)]) == 0
    assert_drawn_cleanly(path, tmp_path)


def test_screenshot():
    assert (
        in_new_process("m.onnx", "--screenshot", "s.png", "--flat", QT_QPA_PLATFORM="offscreen").returncode
        == 0
    )
    picture = QImage("s.png")
    colours = {
        picture.pixelColor(x, y).name()
        for x in range(0, picture.width(), 4)
        for y in range(0, picture.height(), 4)
    }
    assert "#3a6fd6" in colours  # a Conv


def test_a_screenshot_of_a_file_that_is_no_model_fails_at_once(tmp_path):
    (tmp_path / "m.onnx").write_text("<html>")
    result = in_new_process("m.onnx", "--screenshot", "s.png", QT_QPA_PLATFORM="offscreen")
    assert (result.returncode, (tmp_path / "s.png").exists()) == (2, False)
    assert "web page" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_the_editor_says_so():
    result = in_new_process("m.onnx")
    assert result.returncode == 2
    assert "no display" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lacks libraries")
def test_a_missing_system_library_is_named(monkeypatch):
    monkeypatch.setitem(qt_diagnostics.LIBRARIES, "libabsent.so.1", "libabsent1")
    assert "apt-get install libabsent1" in qt_diagnostics.explain_qt_failure(
        "no platform plugin", needs_display=True
    )


def test_check_then_repair(capsys):
    broken = str(case("unsorted_nodes"))
    assert main(["check", "m.onnx"]) == 0
    capsys.readouterr()
    assert main(["check", broken, "--json"]) == 1
    assert [problem["kind"] for problem in json.loads(capsys.readouterr().out)["problems"]] == ["order"]
    for command in ("repair", "sort"):
        assert main([command, broken, "-o", "out.onnx"]) == 0
        oracle.check("out.onnx")


def test_repair_names_what_it_repaired_once_that_is_saved(capsys):
    broken = str(case("unsorted_nodes"))
    assert main(["repair", broken, "-o", "absent/out.onnx"]) == 2
    assert capsys.readouterr().out == ""
    assert main(["repair", broken, "-o", "out.onnx", "--scope", "main"]) == 0
    written, line = capsys.readouterr().out.splitlines()
    assert written.startswith("Wrote out.onnx") and "error" not in written
    assert line.startswith("repaired: ") and "is listed before" in line


def test_expose_arrange_and_rename_outputs(capsys):
    assert (
        main(
            [
                "expose",
                "m.onnx",
                "-o",
                "m.onnx",
                "--value",
                "logits",
                "--value",
                "soft",
                "--as",
                "scores",
                "copy",
            ]
        )
        == 0
    )
    assert (
        main(["outputs", "m.onnx", "-o", "m.onnx", "--keep", "copy", "soft", "logits", "--remove", "logits"])
        == 0
    )
    rename = ["rename", "m.onnx", "-o", "m.onnx", "--pattern", "(.*)", r"out_\1", "--only", "outputs"]
    capsys.readouterr()
    assert main([*rename, "--dry-run"]) == 0
    assert capsys.readouterr().out == "copy -> out_copy\nsoft -> out_soft\n"
    assert main(rename) == 0
    oracle.check("m.onnx")
    expected = oracle.run(resources.EXAMPLE)["scores"]
    oracle.assert_same(oracle.run("m.onnx"), {"out_copy": expected, "out_soft": expected})


def test_split_a_model_and_put_it_together_again():
    for command in (
        "extract m.onnx -o head.onnx --output embedding",
        "extract m.onnx -o tail.onnx --input embedding",
        "insert head.onnx tail.onnx -o joined.onnx --feed embedding embedding",
        "extract joined.onnx -o called.onnx --input features --output summed --as-function Block",
        "inline called.onnx -o out.onnx",
        "inline out.onnx -o out.onnx --branch scores then --expand Softmax",
    ):
        assert main(command.split()) == 0
    oracle.check("out.onnx")
    oracle.assert_same(oracle.run("out.onnx")["scores"], oracle.run("m.onnx")["scores"], 1e-6)
    assert not {"If", "Softmax", "Block"} & {node.op_type for node in onnx.load("out.onnx").graph.node}


def test_the_program_runs_every_exit_handler_once_and_keeps_its_status():
    code = "import atexit; atexit.register(print, 'ran'); import onnxgraft.cli.__main__"
    result = subprocess.run(
        [sys.executable, "-c", code, "info", "absent.onnx"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (2, "ran\n")
