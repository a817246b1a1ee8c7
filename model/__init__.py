"""Open, edit and save ONNX models, changing only what was asked for. No Qt is imported.

The names in `__all__` are the public API, as described in docs/python.md. Every other module of onnxgraft,
the subpackages of this one included, is private and may change.

Each name is imported when it is first used: the window, every command and every child process start here.
"""

import importlib
import os
from typing import TYPE_CHECKING

# As soon as it is imported, onnxruntime stores a device id and queues events to send, unless this is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "analysis.diffing.diff": "diff",
    "analysis.diffing.difference": "Difference",
    "analysis.interface": "InterfaceChange interface_changes",
    "analysis.problem": "Problem",
    "analysis.problems": "check",
    "analysis.queries": "NodeInfo list_inputs list_nodes list_outputs list_types list_weights read_weight",
    "analysis.similarity.patterns": "pattern_of",
    "edits.builder": "Builder",
    "edits.edit": "Batch Edit",
    "edits.grafting.expand": "InlineOperators",
    "edits.grafting.extract": "Extract",
    "edits.grafting.functions": "ExtractFunction",
    "edits.grafting.inline": "InlineBranch InlineFunctions",
    "edits.grafting.insert": "Insert",
    "edits.grafting.signatures": "RenameFunction SetFunctionAttributes",
    "edits.interface.adapting": "AdaptInterface",
    "edits.interface.declarations": "DeclareType RenameDimension",
    "edits.interface.exposing": "Expose",
    "edits.interface.freezing": "ConstantToInput InputToConstant",
    "edits.interface.inputs": "AddInput ArrangeInputs",
    "edits.interface.outputs": "ArrangeOutputs",
    "edits.jobs.annotating": "WriteShapes",
    "edits.jobs.cleaning": "Clean",
    "edits.jobs.folding": "Fold",
    "edits.jobs.float16": "ConvertToFloat16",
    "edits.jobs.opsets": "ConvertOpset SetIRVersion",
    "edits.jobs.resizing": "SetShapes",
    "edits.parts.attributes": "SetAttributes",
    "edits.parts.bodies": "AddBody",
    "edits.parts.delete": "Delete",
    "edits.parts.metadata": "SetImports SetMetadata SetProperties",
    "edits.parts.nodes": "AddNode ChangeOperator",
    "edits.parts.pasting": "Paste",
    "edits.parts.rename": "Rename",
    "edits.parts.repairs": "Repair",
    "edits.parts.sort": "Sort",
    "edits.parts.weights": "AddWeight SetTensor",
    "edits.parts.wiring": "Connect ConnectOutput SetNodeOutput",
    "edits.replacing.finding": "Match find_similar",
    "edits.replacing.replace": "Replace ReplaceWithFunction",
    "files.protos": "from_proto to_proto",
    "files.reading": "load",
    "files.writing": "save",
    "graph.errors": "EditError FileError OnnxgraftError",
    "graph.records": "Model",
    "graph.references": "BodyRef FunctionRef NodeRef Scope",
    "recipes.recipe": "Recipe load_recipe save_recipe",
    "runtime.runner": "RunError",
    "runtime.settings": "RunSettings",
    "trials.running": "run",
    "trials.verifying": "Verification verify",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

if TYPE_CHECKING:
    from onnxgraft.model.analysis.diffing.diff import diff as diff
    from onnxgraft.model.analysis.diffing.difference import Difference as Difference
    from onnxgraft.model.analysis.interface import InterfaceChange as InterfaceChange
    from onnxgraft.model.analysis.interface import interface_changes as interface_changes
    from onnxgraft.model.analysis.problem import Problem as Problem
    from onnxgraft.model.analysis.problems import check as check
    from onnxgraft.model.analysis.queries import NodeInfo as NodeInfo
    from onnxgraft.model.analysis.queries import list_inputs as list_inputs
    from onnxgraft.model.analysis.queries import list_nodes as list_nodes
    from onnxgraft.model.analysis.queries import list_outputs as list_outputs
    from onnxgraft.model.analysis.queries import list_types as list_types
    from onnxgraft.model.analysis.queries import list_weights as list_weights
    from onnxgraft.model.analysis.queries import read_weight as read_weight
    from onnxgraft.model.analysis.similarity.patterns import pattern_of as pattern_of
    from onnxgraft.model.edits.builder import Builder as Builder
    from onnxgraft.model.edits.edit import Batch as Batch
    from onnxgraft.model.edits.edit import Edit as Edit
    from onnxgraft.model.edits.grafting.expand import InlineOperators as InlineOperators
    from onnxgraft.model.edits.grafting.extract import Extract as Extract
    from onnxgraft.model.edits.grafting.functions import ExtractFunction as ExtractFunction
    from onnxgraft.model.edits.grafting.inline import InlineBranch as InlineBranch
    from onnxgraft.model.edits.grafting.inline import InlineFunctions as InlineFunctions
    from onnxgraft.model.edits.grafting.insert import Insert as Insert
    from onnxgraft.model.edits.grafting.signatures import RenameFunction as RenameFunction
    from onnxgraft.model.edits.grafting.signatures import SetFunctionAttributes as SetFunctionAttributes
    from onnxgraft.model.edits.interface.adapting import AdaptInterface as AdaptInterface
    from onnxgraft.model.edits.interface.declarations import DeclareType as DeclareType
    from onnxgraft.model.edits.interface.declarations import RenameDimension as RenameDimension
    from onnxgraft.model.edits.interface.exposing import Expose as Expose
    from onnxgraft.model.edits.interface.freezing import ConstantToInput as ConstantToInput
    from onnxgraft.model.edits.interface.freezing import InputToConstant as InputToConstant
    from onnxgraft.model.edits.interface.inputs import AddInput as AddInput
    from onnxgraft.model.edits.interface.inputs import ArrangeInputs as ArrangeInputs
    from onnxgraft.model.edits.interface.outputs import ArrangeOutputs as ArrangeOutputs
    from onnxgraft.model.edits.jobs.annotating import WriteShapes as WriteShapes
    from onnxgraft.model.edits.jobs.cleaning import Clean as Clean
    from onnxgraft.model.edits.jobs.float16 import ConvertToFloat16 as ConvertToFloat16
    from onnxgraft.model.edits.jobs.folding import Fold as Fold
    from onnxgraft.model.edits.jobs.opsets import ConvertOpset as ConvertOpset
    from onnxgraft.model.edits.jobs.opsets import SetIRVersion as SetIRVersion
    from onnxgraft.model.edits.jobs.resizing import SetShapes as SetShapes
    from onnxgraft.model.edits.parts.attributes import SetAttributes as SetAttributes
    from onnxgraft.model.edits.parts.bodies import AddBody as AddBody
    from onnxgraft.model.edits.parts.delete import Delete as Delete
    from onnxgraft.model.edits.parts.metadata import SetImports as SetImports
    from onnxgraft.model.edits.parts.metadata import SetMetadata as SetMetadata
    from onnxgraft.model.edits.parts.metadata import SetProperties as SetProperties
    from onnxgraft.model.edits.parts.nodes import AddNode as AddNode
    from onnxgraft.model.edits.parts.nodes import ChangeOperator as ChangeOperator
    from onnxgraft.model.edits.parts.pasting import Paste as Paste
    from onnxgraft.model.edits.parts.rename import Rename as Rename
    from onnxgraft.model.edits.parts.repairs import Repair as Repair
    from onnxgraft.model.edits.parts.sort import Sort as Sort
    from onnxgraft.model.edits.parts.weights import AddWeight as AddWeight
    from onnxgraft.model.edits.parts.weights import SetTensor as SetTensor
    from onnxgraft.model.edits.parts.wiring import Connect as Connect
    from onnxgraft.model.edits.parts.wiring import ConnectOutput as ConnectOutput
    from onnxgraft.model.edits.parts.wiring import SetNodeOutput as SetNodeOutput
    from onnxgraft.model.edits.replacing.finding import Match as Match
    from onnxgraft.model.edits.replacing.finding import find_similar as find_similar
    from onnxgraft.model.edits.replacing.replace import Replace as Replace
    from onnxgraft.model.edits.replacing.replace import ReplaceWithFunction as ReplaceWithFunction
    from onnxgraft.model.files.protos import from_proto as from_proto
    from onnxgraft.model.files.protos import to_proto as to_proto
    from onnxgraft.model.files.reading import load as load
    from onnxgraft.model.files.writing import save as save
    from onnxgraft.model.graph.errors import EditError as EditError
    from onnxgraft.model.graph.errors import FileError as FileError
    from onnxgraft.model.graph.errors import OnnxgraftError as OnnxgraftError
    from onnxgraft.model.graph.records import Model as Model
    from onnxgraft.model.graph.references import BodyRef as BodyRef
    from onnxgraft.model.graph.references import FunctionRef as FunctionRef
    from onnxgraft.model.graph.references import NodeRef as NodeRef
    from onnxgraft.model.graph.references import Scope as Scope
    from onnxgraft.model.recipes.recipe import Recipe as Recipe
    from onnxgraft.model.recipes.recipe import load_recipe as load_recipe
    from onnxgraft.model.recipes.recipe import save_recipe as save_recipe
    from onnxgraft.model.runtime.runner import RunError as RunError
    from onnxgraft.model.runtime.settings import RunSettings as RunSettings
    from onnxgraft.model.trials.running import run as run
    from onnxgraft.model.trials.verifying import Verification as Verification
    from onnxgraft.model.trials.verifying import verify as verify
else:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name):
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)

    def __dir__():
        return __all__
