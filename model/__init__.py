"""Open, edit and save ONNX models, changing only what was asked for. No Qt is imported.

The names in `__all__` are the public API, as described in docs/python.md. Every other module of onnxgraft,
the subpackages of this one included, is private and may change.

Each name is imported when it is first used: the window, every command and every child process start here.
"""

import importlib
from typing import TYPE_CHECKING

_HOMES = {
    "analysis.diff": "diff",
    "analysis.difference": "Difference",
    "analysis.interface": "InterfaceChange interface_changes",
    "analysis.patterns": "pattern_of",
    "analysis.problem": "Problem",
    "analysis.problems": "check",
    "analysis.queries": "NodeInfo list_inputs list_nodes list_outputs list_types list_weights read_weight",
    "edits.adapting": "AdaptInterface",
    "edits.annotating": "WriteShapes",
    "edits.attributes": "SetAttributes",
    "edits.bodies": "AddBody",
    "edits.builder": "Builder",
    "edits.cleaning": "Clean",
    "edits.declarations": "DeclareType RenameDimension",
    "edits.delete": "Delete",
    "edits.edit": "Batch Edit",
    "edits.expand": "InlineOperators",
    "edits.extract": "Extract",
    "edits.finding": "Match find_similar",
    "edits.folding": "Fold",
    "edits.freezing": "ConstantToInput InputToConstant",
    "edits.functions": "ExtractFunction",
    "edits.halving": "ConvertToFloat16",
    "edits.inline": "InlineBranch InlineFunctions",
    "edits.inputs": "AddInput ArrangeInputs",
    "edits.insert": "Insert",
    "edits.metadata": "SetImports SetMetadata SetProperties",
    "edits.nodes": "AddNode ChangeOperator",
    "edits.opsets": "ConvertOpset SetIRVersion",
    "edits.outputs": "ArrangeOutputs Expose",
    "edits.pasting": "Paste",
    "edits.recipes": "Recipe load_recipe save_recipe",
    "edits.rename": "Rename",
    "edits.repairs": "Repair",
    "edits.replace": "Replace ReplaceWithFunction",
    "edits.resizing": "SetShapes",
    "edits.signatures": "RenameFunction SetFunctionAttributes",
    "edits.sort": "Sort",
    "edits.weights": "AddWeight SetTensor",
    "edits.wiring": "Connect ConnectOutput SetNodeOutput",
    "files.protos": "from_proto to_proto",
    "files.reading": "load",
    "files.writing": "save",
    "graph.errors": "EditError FileError OnnxgraftError",
    "graph.records": "Model",
    "graph.references": "BodyRef FunctionRef NodeRef Scope",
    "runtime.runner": "RunError",
    "runtime.settings": "RunSettings",
    "trials.running": "run",
    "trials.verifying": "Verification verify",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

if TYPE_CHECKING:
    from onnxgraft.model.analysis.diff import diff as diff
    from onnxgraft.model.analysis.difference import Difference as Difference
    from onnxgraft.model.analysis.interface import InterfaceChange as InterfaceChange
    from onnxgraft.model.analysis.interface import interface_changes as interface_changes
    from onnxgraft.model.analysis.patterns import pattern_of as pattern_of
    from onnxgraft.model.analysis.problem import Problem as Problem
    from onnxgraft.model.analysis.problems import check as check
    from onnxgraft.model.analysis.queries import NodeInfo as NodeInfo
    from onnxgraft.model.analysis.queries import list_inputs as list_inputs
    from onnxgraft.model.analysis.queries import list_nodes as list_nodes
    from onnxgraft.model.analysis.queries import list_outputs as list_outputs
    from onnxgraft.model.analysis.queries import list_types as list_types
    from onnxgraft.model.analysis.queries import list_weights as list_weights
    from onnxgraft.model.analysis.queries import read_weight as read_weight
    from onnxgraft.model.edits.adapting import AdaptInterface as AdaptInterface
    from onnxgraft.model.edits.annotating import WriteShapes as WriteShapes
    from onnxgraft.model.edits.attributes import SetAttributes as SetAttributes
    from onnxgraft.model.edits.bodies import AddBody as AddBody
    from onnxgraft.model.edits.builder import Builder as Builder
    from onnxgraft.model.edits.cleaning import Clean as Clean
    from onnxgraft.model.edits.declarations import DeclareType as DeclareType
    from onnxgraft.model.edits.declarations import RenameDimension as RenameDimension
    from onnxgraft.model.edits.delete import Delete as Delete
    from onnxgraft.model.edits.edit import Batch as Batch
    from onnxgraft.model.edits.edit import Edit as Edit
    from onnxgraft.model.edits.expand import InlineOperators as InlineOperators
    from onnxgraft.model.edits.extract import Extract as Extract
    from onnxgraft.model.edits.finding import Match as Match
    from onnxgraft.model.edits.finding import find_similar as find_similar
    from onnxgraft.model.edits.folding import Fold as Fold
    from onnxgraft.model.edits.freezing import ConstantToInput as ConstantToInput
    from onnxgraft.model.edits.freezing import InputToConstant as InputToConstant
    from onnxgraft.model.edits.functions import ExtractFunction as ExtractFunction
    from onnxgraft.model.edits.halving import ConvertToFloat16 as ConvertToFloat16
    from onnxgraft.model.edits.inline import InlineBranch as InlineBranch
    from onnxgraft.model.edits.inline import InlineFunctions as InlineFunctions
    from onnxgraft.model.edits.inputs import AddInput as AddInput
    from onnxgraft.model.edits.inputs import ArrangeInputs as ArrangeInputs
    from onnxgraft.model.edits.insert import Insert as Insert
    from onnxgraft.model.edits.metadata import SetImports as SetImports
    from onnxgraft.model.edits.metadata import SetMetadata as SetMetadata
    from onnxgraft.model.edits.metadata import SetProperties as SetProperties
    from onnxgraft.model.edits.nodes import AddNode as AddNode
    from onnxgraft.model.edits.nodes import ChangeOperator as ChangeOperator
    from onnxgraft.model.edits.opsets import ConvertOpset as ConvertOpset
    from onnxgraft.model.edits.opsets import SetIRVersion as SetIRVersion
    from onnxgraft.model.edits.outputs import ArrangeOutputs as ArrangeOutputs
    from onnxgraft.model.edits.outputs import Expose as Expose
    from onnxgraft.model.edits.pasting import Paste as Paste
    from onnxgraft.model.edits.recipes import Recipe as Recipe
    from onnxgraft.model.edits.recipes import load_recipe as load_recipe
    from onnxgraft.model.edits.recipes import save_recipe as save_recipe
    from onnxgraft.model.edits.rename import Rename as Rename
    from onnxgraft.model.edits.repairs import Repair as Repair
    from onnxgraft.model.edits.replace import Replace as Replace
    from onnxgraft.model.edits.replace import ReplaceWithFunction as ReplaceWithFunction
    from onnxgraft.model.edits.resizing import SetShapes as SetShapes
    from onnxgraft.model.edits.signatures import RenameFunction as RenameFunction
    from onnxgraft.model.edits.signatures import SetFunctionAttributes as SetFunctionAttributes
    from onnxgraft.model.edits.sort import Sort as Sort
    from onnxgraft.model.edits.weights import AddWeight as AddWeight
    from onnxgraft.model.edits.weights import SetTensor as SetTensor
    from onnxgraft.model.edits.wiring import Connect as Connect
    from onnxgraft.model.edits.wiring import ConnectOutput as ConnectOutput
    from onnxgraft.model.edits.wiring import SetNodeOutput as SetNodeOutput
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
