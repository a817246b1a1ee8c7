"""What a launch may import before its first frame. Anything else is imported on first use."""

import json
import os
import subprocess
import sys

from onnxgraft import resources
from support import first_frame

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
