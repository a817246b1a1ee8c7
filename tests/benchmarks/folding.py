"""Node counts after `clean --fold`, beside onnxslim's, on the real models.

Needs ONNXGRAFT_MODELS, and onnxslim on the path. Nodes in bodies and in function definitions count.
Both tools get the same file: as it is, and with fixed input shapes.
"""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before onnxslim imports onnxruntime

import onnx
import onnxslim

from onnxgraft.model import Fold, SetShapes, load, save

FIXED = {
    "minilm": SetShapes(batch=1, dims={"sequence_length": 128}),
    "ppocr_det": SetShapes({"x": "1,3,640,640"}),
    "silero_vad": SetShapes({"input": "1,576", "state": "2,1,128"}),
    "kokoro": SetShapes(dims={"sequence_length": 64}),
    "piper": SetShapes(batch=1, dims={"phonemes": 64}),
    "smollm2_135m_dynamo": SetShapes(batch=1, dims={"sequence": 32}),
    "smollm2_2layers_functions": SetShapes(batch=1, dims={"sequence": 32}),
}


def count(path):
    model = onnx.load(path, load_external_data=False)
    graphs = [model.graph, *model.functions]
    for graph in graphs:
        graphs += (it.g for node in graph.node for it in node.attribute if it.HasField("g"))
    return f"{sum(len(graph.node) for graph in graphs):,}"


def row(name, shapes, source, folder):
    save(Fold().apply(load(source)), ours := folder / "ours.onnx")
    with contextlib.redirect_stdout(io.StringIO()):
        onnxslim.slim(str(source), str(theirs := folder / "theirs.onnx"))
    print(f"| `{name}` | {shapes} | {count(source)} | {count(ours)} | {count(theirs)} |", flush=True)


def main():
    print(f"| Model | Inputs | Before | onnxgraft | onnxslim {onnxslim.__version__} |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or FIXED:
        source = Path(os.environ["ONNXGRAFT_MODELS"], f"{name}.onnx")
        with tempfile.TemporaryDirectory() as folder:
            row(name, "as exported", source, Path(folder))
            save(FIXED[name].apply(load(source)), fixed := Path(folder, "fixed.onnx"))
            row(name, "fixed", fixed, Path(folder))


if __name__ == "__main__":
    main()
