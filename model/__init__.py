"""Open, edit and save ONNX models, changing only what was asked for. No Qt is imported.

The names in `__all__` are the public API, as described in docs/python.md. Every other module of onnxgraft,
the subpackages of this one included, is private and may change.
"""

from onnxgraft.model.edits.delete import Delete
from onnxgraft.model.edits.edit import Edit
from onnxgraft.model.edits.rename import Rename
from onnxgraft.model.files.reading import load
from onnxgraft.model.files.writing import save
from onnxgraft.model.graph.errors import EditError, FileError, OnnxgraftError
from onnxgraft.model.graph.records import Model

__all__ = ["Delete", "Edit", "EditError", "FileError", "Model", "OnnxgraftError", "Rename", "load", "save"]
