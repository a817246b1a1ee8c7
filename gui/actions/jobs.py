"""Jobs on the whole model."""

from onnxgraft.gui.actions.base import Action, dialog, editing
from onnxgraft.gui.dialogs import jobs
from onnxgraft.gui.document import Document
from onnxgraft.model.analysis.summary import fed_inputs
from onnxgraft.model.edits.annotating import WriteShapes
from onnxgraft.model.edits.cleaning import Clean
from onnxgraft.model.edits.folding import Fold


def _has_tensor_inputs(document: Document) -> bool:
    return any(each.type and each.type.tensor for each in fed_inputs(document.model))


ACTIONS: tuple[Action, ...] = (
    Action(
        "Model1",
        "Change input shapes or &batch size…",
        "Ctrl+B",
        dialog(jobs.InputShapes),
        _has_tensor_inputs,
    ),
    Action("Model1", "Change element types and &layouts…", "", dialog(jobs.Interface)),
    Action("Model1", "Convert to float1&6…", "", dialog(jobs.Float16)),
    editing("Model2", "&Clean up", "", lambda _: Clean(), context=False),
    editing("Model2", "&Fold constants", "", lambda _: Fold(), context=False),
    editing("Model2", "&Write inferred shapes", "", lambda _: WriteShapes(), context=False),
    Action("Model3", "Convert the &opset…", "", dialog(jobs.Opset)),
    Action("Model3", "Set the IR &version…", "", dialog(jobs.IRVersion)),
)
