"""The public test models and the real ones. They live outside the project; without them, tests skip."""

import csv
import os
import random
from pathlib import Path

import pytest

REAL = (
    "minilm",
    "ppocr_det",
    "silero_vad",
    "kokoro",
    "piper",
    "smollm2_135m_dynamo",
    "smollm2_2layers_functions",
)
IS_FULL = bool(os.environ.get("ONNXGRAFT_FULL"))
_SHARED, _MODELS = os.environ.get("ONNXGRAFT_SHARED"), os.environ.get("ONNXGRAFT_MODELS")
_NO_SHARED = "ONNXGRAFT_SHARED does not name the folder of shared test models"


def real_model(name):
    if not _MODELS:
        pytest.skip("ONNXGRAFT_MODELS does not name the folder of real models")
    return Path(_MODELS) / f"{name}.onnx"


def shared(relative):
    if not _SHARED:
        pytest.skip(_NO_SHARED)
    return Path(_SHARED) / relative


def case(name):
    return shared(f"cases/{name}.onnx")


def public_models(*, runnable=False, sample=None):
    """Parameters: all the tiny cases, and the corpus. Unless the run is full, `sample` limits the corpus."""
    if not _SHARED:
        return [pytest.param(None, marks=pytest.mark.skip(_NO_SHARED))]
    root = Path(_SHARED)
    with (root / "corpus/index.tsv").open() as index:
        rows = list(csv.DictReader(index, delimiter="\t"))
    corpus = [
        root / "corpus" / row["path"]
        for row in rows
        if not runnable or row["checker"] == row["onnxruntime_loads"] == "y"
    ]
    if sample and not IS_FULL:
        corpus = random.Random(0).sample(corpus, sample)
    cases = sorted(root.glob("cases/*.onnx" if runnable else "cases/**/*.onnx"))
    return [pytest.param(path, id=str(path.relative_to(root))[-70:]) for path in cases + corpus]
