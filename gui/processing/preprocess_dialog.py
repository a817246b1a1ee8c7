"""The form that makes a model take photos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QWidget

from onnxgraft.gui.dialogs.files import default_folder
from onnxgraft.gui.document.document import Document
from onnxgraft.gui.processing.dialog import ProcessingDialog, choose_value, read_line
from onnxgraft.gui.processing.preprocess_preview import PreprocessPreview
from onnxgraft.gui.run.form import form_of, set_form
from onnxgraft.gui.widgets import Text
from onnxgraft.model import Edit, EditError, Preprocess
from onnxgraft.model.edits.edit import Result
from onnxgraft.model.edits.processing.fitting import ANTIALIAS_OPSET
from onnxgraft.model.edits.processing.picture_inputs import PictureInput, list_picture_inputs
from onnxgraft.model.edits.processing.presets import PRESETS
from onnxgraft.model.edits.processing.step_writer import opset_of
from onnxgraft.model.edits.processing.suggestions import suggest_preset
from onnxgraft.model.execution.samples.pictures import SUFFIXES
from onnxgraft.model.graph.types import split_list
from onnxgraft.model.pass_declarations.declaration import PassDeclaration
from onnxgraft.model.pass_declarations.processing import height_and_width
from onnxgraft.model.verification.input_files import parse_path

_STRETCH, _LETTERBOX, _SHORTER = "Resize", "Letterbox", "Shorter side and crop"
_CROP, _KEEP = "Centre crop only", "Keep the size"
_USUAL_SIZE = 224, 224


class PreprocessDialog(ProcessingDialog):
    """A preset only fills the fields, so the edit has the numbers that the user saw."""

    def __init__(self, parent: QWidget, document: Document, declaration: PassDeclaration) -> None:
        super().__init__(parent, document, declaration)
        self._pictures = list_picture_inputs(self.model)
        inputs = [(f"{picture.name}: {picture.info.type}", picture.name) for picture in self._pictures]
        self.input = self.make_choice("Input", inputs, self._input_chosen)
        presets = [("Custom", ""), *((preset.title, name) for name, preset in PRESETS.items())]
        self.preset = self.make_choice("Preset", presets, self._preset_chosen)
        self.fit = self.make_choice(
            "Fit", [(fit, fit) for fit in (_STRETCH, _LETTERBOX, _SHORTER, _CROP, _KEEP)]
        )
        self.sides = self.make_line("The size", "height, width")
        self.shorter = self.make_line("The shorter side", "pixels")
        self.bicubic = self.make_box("Bicubic")
        self.antialias = self.make_box(
            "Antialias", "As Pillow and torchvision do. Without it, as OpenCV does."
        )
        self.raises_opset = QCheckBox(f"Convert to opset {ANTIALIAS_OPSET} for that")
        self.raises_opset.clicked.connect(lambda: self.changed())
        self.scale = self.make_line("The scale", "255")
        self.scale.setFixedWidth(70)
        self.mean = self.make_line("The mean", "0, or R, G, B")
        self.std = self.make_line("The standard deviation", "1, or R, G, B")
        self.bgr = self.make_box("BGR", "The network takes blue first. The caller still feeds RGB.")
        self.picture = PreprocessPreview(self._find_photo(), default_folder(document))

        self.form.setRowVisible(self.add_row("Input", self.input), len(inputs) != 1)
        self.add_row("Preset", self.preset, Text("Fit"), self.fit)
        self.add_row("Height, width", self.sides, Text("Shorter side"), self.shorter)
        self.add_row("", self.bicubic, self.antialias, self.raises_opset)
        self.add_row("Mean", self.mean, Text("Deviation"), self.std)
        self.add_row("Scale", self.scale, Text("(pixel / scale − mean) / deviation", "muted"), self.bgr)
        self.form.addRow(self.picture)
        self.raises_opset.setVisible(opset_of(self.model) < ANTIALIAS_OPSET)
        self.finished.connect(lambda: self.picture.running.cancel())

        choose_value(
            self.input, next((name for _, name in inputs if name in document.selection.values), None)
        )
        choose_value(self.preset, suggest_preset(self.model, document.path.parent))
        self._fill_from_preset()
        self.preset.setFocus()

    @property
    def _picture(self) -> PictureInput | None:
        return self._pictures[self.input.currentIndex()] if self._pictures else None

    def _find_photo(self) -> Path | None:
        """The photo that the tab's runs are fed."""
        paths = map(parse_path, form_of(self.document).entries.values())
        return next((path for path in paths if path.suffix.lower() in SUFFIXES), None)

    def _input_chosen(self) -> None:
        self._fill_from_preset()
        self.changed()

    def _preset_chosen(self) -> None:
        if self.preset.currentData():
            self._fill_from_preset()
        self.changed()

    def _fill_from_preset(self) -> None:
        if not self._picture:
            return
        edit = Preprocess(preset=self.preset.currentData()).completed(self._picture)
        size = edit.crop or edit.resize or self._picture.size
        fit = _SHORTER if edit.shorter else _LETTERBOX if edit.letterbox else _STRETCH if size else _KEEP
        choose_value(self.fit, fit)
        self.sides.setText(_join(size or _USUAL_SIZE))
        self.shorter.setText(str(edit.shorter or max(size or _USUAL_SIZE)))
        self.scale.setText(_join([edit.scale or 255]))
        self.mean.setText(_join(edit.mean))
        self.std.setText(_join(edit.std))
        for box, is_on in (
            (self.bicubic, edit.bicubic),
            (self.antialias, edit.antialias),
            (self.bgr, edit.bgr),
        ):
            box.setChecked(is_on)

    def edited(self) -> None:
        choose_value(self.preset, "")
        self.changed()

    def changed(self) -> None:
        fit = self.fit.currentData()
        self.sides.setEnabled(fit != _KEEP)
        self.shorter.setEnabled(fit == _SHORTER)
        for box in (self.bicubic, self.antialias):
            box.setEnabled(fit not in (_CROP, _KEEP))
        self.raises_opset.setEnabled(self.antialias.isEnabled() and self.antialias.isChecked())
        for line in (self.scale, self.mean, self.std):
            line.setEnabled(bool(self._picture and self._picture.is_float))
        super().changed()

    def edit(self) -> Edit:
        fit, size = self.fit.currentData(), read_line(self.sides, height_and_width, None) or ()
        shorter = read_line(self.shorter, int, None)
        if self._picture and fit != _KEEP and (shorter is None if fit == _SHORTER else not size):
            raise EditError("Give the size.")
        return Preprocess(
            input=self.input.currentData() or "",
            resize=size if fit in (_STRETCH, _LETTERBOX) else (),
            letterbox=fit == _LETTERBOX,
            shorter=shorter,
            crop=size if fit in (_SHORTER, _CROP) else (),
            mean=read_line(self.mean, _parse_numbers, ()),
            std=read_line(self.std, _parse_numbers, ()),
            scale=read_line(self.scale, float, None),
            bgr=self.bgr.isChecked(),
            bicubic=self.bicubic.isChecked(),
            antialias=self.antialias.isChecked(),
            opset=ANTIALIAS_OPSET
            if self.raises_opset.isEnabled() and self.raises_opset.isChecked()
            else None,
        )

    def on_result(self, result: Result) -> None:
        assert self._picture
        self.picture.show_result(result.model, self._picture)

    def on_refusal(self) -> None:
        super().on_refusal()
        self.picture.clear()

    def commit(self, edit: Edit, result: Result) -> None:
        """From now on runs are fed the photo as it is, and no longer a value of the old form."""
        assert self._picture
        form, input_id = form_of(self.document), self._picture.info.id
        entries = {**form.entries, input_id: str(self.picture.photo or "")}
        set_form(self.document, replace(form, entries=entries, is_bgr=False))
        super().commit(edit, result)


def _join(numbers: Sequence[float]) -> str:
    return ", ".join(f"{number:.10g}" for number in numbers)


def _parse_numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, split_list(text)))
