"""Open, edit and save ONNX models, changing only what was asked for. No Qt is imported.

The names in `__all__` are the public API, as described in docs/python.md. Every other module of onnxgraft,
the subpackages of this one included, is private and may change.
"""

from onnxgraft.model.analysis.interface import InterfaceChange, interface_changes
from onnxgraft.model.analysis.problem import Problem
from onnxgraft.model.analysis.problems import check
from onnxgraft.model.edits.builder import Builder
from onnxgraft.model.edits.delete import Delete
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.expand import InlineOperators
from onnxgraft.model.edits.extract import Extract
from onnxgraft.model.edits.functions import ExtractFunction
from onnxgraft.model.edits.inline import InlineBranch, InlineFunctions
from onnxgraft.model.edits.insert import Insert
from onnxgraft.model.edits.outputs import ArrangeOutputs, Expose
from onnxgraft.model.edits.recipes import Recipe, load_recipe, save_recipe
from onnxgraft.model.edits.rename import Rename
from onnxgraft.model.edits.repairs import Repair
from onnxgraft.model.edits.sort import Sort
from onnxgraft.model.files.protos import from_proto, to_proto
from onnxgraft.model.files.reading import load
from onnxgraft.model.files.writing import save
from onnxgraft.model.graph.errors import EditError, FileError, OnnxgraftError
from onnxgraft.model.graph.records import Model
from onnxgraft.model.graph.references import FunctionRef, NodeRef, Scope, Step

__all__ = [
    "ArrangeOutputs",
    "Builder",
    "Delete",
    "Edit",
    "EditError",
    "Expose",
    "Extract",
    "ExtractFunction",
    "FileError",
    "FunctionRef",
    "InlineBranch",
    "InlineFunctions",
    "InlineOperators",
    "Insert",
    "InterfaceChange",
    "Model",
    "NodeRef",
    "OnnxgraftError",
    "Problem",
    "Recipe",
    "Rename",
    "Repair",
    "Scope",
    "Sort",
    "Step",
    "check",
    "from_proto",
    "interface_changes",
    "load",
    "load_recipe",
    "save",
    "save_recipe",
    "to_proto",
]
