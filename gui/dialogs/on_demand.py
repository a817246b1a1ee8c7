"""The dialogs that menus and the inspector offer at once. Each is imported when it is opened."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from onnxgraft.gui.document.document import Document

if TYPE_CHECKING:
    from onnxgraft.gui.dialogs.base import EditDialog
    from onnxgraft.gui.document.metadata_owner import MetadataOwner


def add_input_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import interface

    return interface.add_input_dialog(parent, document)


def add_output_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import interface

    return interface.add_output_dialog(parent, document)


def input_to_constant_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import interface

    return interface.input_to_constant_dialog(parent, document)


def rename_dimension_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import interface

    return interface.rename_dimension_dialog(parent, document)


def import_opset_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import interface

    return interface.import_opset_dialog(parent, document)


def rename_function_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import interface

    return interface.rename_function_dialog(parent, document)


def function_attribute_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import attributes

    return attributes.function_attribute_dialog(parent, document)


def rename_many_dialog(parent: QWidget, document: Document) -> EditDialog:
    from onnxgraft.gui.dialogs import rename

    return rename.RenameManyDialog(parent, document)


def metadata_dialog(parent: QWidget, document: Document, subject: MetadataOwner) -> EditDialog:
    from onnxgraft.gui.dialogs import metadata

    return metadata.MetadataDialog(parent, document, subject)
