"""What a launch may import before its first frame. Anything else is imported on first use."""

import json
import os
import subprocess
import sys

import pytest

from onnxgraft import resources
from onnxgraft.model.files.message_reader import starts_with_nodes
from support import first_frame
from support.models import CHAIN, proto

LATE_LIBRARIES = {
    "PIL",
    "google.protobuf",
    "ml_dtypes",
    "networkx",
    "onnx",
    "onnxruntime",
    "pyqtgraph",
    "tqdm",
}
MAX_MODULES = 215  # of ours
# Any module of these packages may be imported, but no package inside them.
PACKAGES = {
    "cli", "gui", "gui.actions", "gui.canvas", "gui.document", "gui.files", "gui.layout", "gui.panels",
    "gui.panels.inspector", "gui.workspace", "model.analysis", "model.analysis.modules", "model.files",
    "model.graph", "model.operators", "model.pass_declarations",
}  # fmt: skip
MODULES = {
    "cli.commands.editor", "cli.commands.registry", "cli.commands.render", "gui.dialogs.confirm_new_errors",
    "gui.dialogs.on_demand", "gui.verify.verdicts", "model.analysis.checks.problem",
    "model.edits.support.preview", "model.execution.target_names", "model.inference.types", "model.worker",
    "resources",
}  # fmt: skip


def test_the_first_frame_needs_little_more_than_qt_the_reader_and_the_layout():
    command = [sys.executable, "-P", first_frame.__file__, resources.EXAMPLE]
    output = subprocess.check_output(command, env=os.environ | {"QT_QPA_PLATFORM": "offscreen"}, timeout=120)
    modules = json.loads(output)["modules"]
    assert LATE_LIBRARIES.intersection(modules) == set()

    ours = {name.removeprefix("onnxgraft.") for name in modules if name.startswith("onnxgraft.")}
    others = ours - MODULES - {name.rpartition(".")[0] for name in ours}
    assert {name for name in others if name.rpartition(".")[0] not in PACKAGES} == set()
    assert len(ours) <= MAX_MODULES


def test_the_nodes_are_counted_before_the_model_is_read(written):
    source = proto(CHAIN)
    path, count = written(source), len(source.graph.node)
    assert starts_with_nodes(path, count) and not starts_with_nodes(path, count + 1)


@pytest.mark.parametrize("content", [b"", b"text", b"\x08\x01" * 99, b"\x12" + b"\xff" * 9 + b"\x01"])
def test_what_is_no_model_starts_with_no_node(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert not starts_with_nodes(tmp_path / "file", 1)
