"""A picture as the value of an image input."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QImageReader

from onnxgraft.model import FileError
from onnxgraft.model.analysis.runs.sizing import sizes_or_symbols
from onnxgraft.model.files.arrays import Array
from onnxgraft.model.graph.records import ValueInfo
from onnxgraft.model.graph.types import element

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".ppm", ".pgm", ".tif", ".tiff")
# The mean and deviation of each channel, for pixels from 0 to 1.
SCALINGS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "0 to 1": ((0,), (1,)),
    "−1 to 1": ((0.5,), (0.5,)),
    "0 to 255": ((0,), (1 / 255,)),
    "ImageNet mean and deviation": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
_FORMATS = {
    1: QImage.Format.Format_Grayscale8,
    3: QImage.Format.Format_RGB888,
    4: QImage.Format.Format_RGBA8888,
}
_STRIDE, _MAX_SIDE = 32, 1024  # pixels, where the model leaves the size open


def picture_feed(path: Path, info: ValueInfo, sizes: Mapping[str, int], scaling: str, is_bgr: bool) -> Array:
    """Stretched to the input's size, with the channels first or last, as its shape says."""
    dims = [sizes.get(dim) if isinstance(dim, str) else dim for dim in sizes_or_symbols(info)]
    tensor = info.type and info.type.tensor
    is_last = len(dims) > 2 and dims[-1] in _FORMATS and dims[-3] not in _FORMATS
    if not tensor or len(dims) < 3 or (channels := dims[-1 if is_last else -3] or 3) not in _FORMATS:
        raise FileError(f"The input {info.name!r} is {info.type}, which is not the shape of a picture.")
    reader = QImageReader(str(path))
    reader.setAutoTransform(True)
    if (image := reader.read()).isNull():
        raise FileError(f"Cannot read the picture {path}: {reader.errorString().lower()}.")
    shrink = min(1, _MAX_SIDE / max(image.width(), image.height()))
    height, width = (
        fixed or max(1, round(own * shrink / _STRIDE)) * _STRIDE
        for fixed, own in zip(
            dims[-3:-1] if is_last else dims[-2:], (image.height(), image.width()), strict=True
        )
    )
    stretch, smooth = Qt.AspectRatioMode.IgnoreAspectRatio, Qt.TransformationMode.SmoothTransformation
    if (image := image.scaled(width, height, stretch, smooth).convertToFormat(_FORMATS[channels])).isNull():
        raise FileError(f"There is no room for a picture of {width} × {height}.")
    rows = np.frombuffer(image.constBits(), np.uint8).reshape(height, -1)
    pixels: Array = rows[:, : width * channels].reshape(height, width, channels)
    if "float" in element(tensor.element).name:
        mean, deviation = (np.resize(each, channels) for each in SCALINGS[scaling])
        pixels = ((pixels / 255 - mean) / deviation).astype(np.float32)
    if is_bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    pixels = pixels if is_last else pixels.transpose(2, 0, 1)
    return np.broadcast_to(pixels, (*(dim or 1 for dim in dims[:-3]), *pixels.shape)).copy()
