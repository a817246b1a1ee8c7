"""Private: themes, icons, the operator tables and the example model."""

from pathlib import Path

FOLDER = Path(__file__).parent
EXAMPLE = FOLDER / "example.onnx"
