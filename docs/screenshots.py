"""Makes the pictures: `xvfb-run -s "-screen 0 1600x1000x24" .venv/bin/python docs/screenshots.py`."""

import os
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent / "tests"))

from onnxgraft.gui import app, theme  # noqa: E402
from support.driver import Driver, spin  # noqa: E402
from support.shared import real_model  # noqa: E402

with tempfile.TemporaryDirectory() as os.environ["XDG_CONFIG_HOME"]:
    app.application()
    user = Driver(app.Window())
    theme.apply("light")
    user.open(real_model("silero_vad")).open(real_model("minilm")).find("last_hidden_state")
    user.press("F2")
    user.type("embedding")
    user.press("Return", "0")
    user.find("layer.0/attention/self/MatMul")
    user.settle(analysis=True)
    spin(400)
    user.window.grab().save(str(DOCS / "window.png"))
