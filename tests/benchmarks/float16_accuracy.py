"""Measures size and accuracy after `float16`, with the values really held in float16.

    python tests/benchmarks/float16_accuracy.py MODEL.onnx ...

A text model needs its `tokenizer.json` and `config.json` beside it. It gets a batch of three: a whole row at
the model's last positions, a row padded on the right, and one padded on the left. Padding is not compared.
Other models get the inputs that `run` generates.
"""

import json
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from onnxgraft.model import ConvertToFloat16, RunSettings, load, to_proto
from onnxgraft.model.analysis.summary import summarize
from onnxgraft.model.execution.input_generation import run_on_best_inputs
from onnxgraft.model.execution.runner import open_runner

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import oracle
from support.half import run_in_float16, signal_to_noise

TEXT = (
    "The ferry left the harbour an hour late, because the wind had turned in the night. Nobody had thought "
    "to tell the captain. By noon the islands were behind us, and most of the passengers had gone to sleep."
)
LENGTH, PADDING = 32, 11


def make_text_feeds(path, model):
    tokenizer = Tokenizer.from_file(str(path.with_name("tokenizer.json"))).compile()
    row = np.array(tokenizer.encode(TEXT).ids[:LENGTH])
    ids = np.stack([row, row, np.roll(row, PADDING)])
    mask = np.ones((3, LENGTH), np.int64)
    mask[1, -PADDING:] = mask[2, :PADDING] = 0
    config = json.loads(path.with_name("config.json").read_text())
    last = config.get("max_position_embeddings") or config.get("n_positions", LENGTH)
    positions = (mask.cumsum(1) - 1).clip(0) + np.array([[last - LENGTH], [0], [last // 2]])
    given = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "token_type_ids": ids * 0}
    return {name: value for name, value in given.items() if name in model.graph.input_names}


def report_accuracy(path):
    model = load(path)
    given = make_text_feeds(path, model) if "input_ids" in model.graph.input_names else {}
    settings = RunSettings(feeds=given, dims={"past_sequence_length": 0})
    with open_runner(settings) as runner:
        feeds, _ = run_on_best_inputs(runner, model, settings)
    half = ConvertToFloat16().apply(model)
    share = summarize(half).weight_bytes / summarize(model).weight_bytes
    name = model.graph.output_names[0]
    expected, actual = oracle.run(path, feeds)[name], run_in_float16(to_proto(half), feeds)[name]
    finite = np.isfinite(actual).all()
    if "attention_mask" in feeds and expected.shape[:2] == (3, LENGTH):
        is_token = feeds["attention_mask"] == 1
        expected, actual = expected[is_token], actual[is_token]
    same = (actual.argmax(-1) == expected.argmax(-1)).mean()
    print(
        f"{path}: size {share:.1%}, {signal_to_noise(actual, expected):.1f} dB, "
        f"same top-1 {same:.1%}, finite {finite}"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        report_accuracy(Path(argument))
