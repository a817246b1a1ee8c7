import json
import os
import re
import subprocess
import sys

import onnx
import pytest

from onnxgraft import model as api
from onnxgraft.cli.main import main
from support.models import CHAIN, proto

NASTY = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x7f\u202e"
SHOWN = r"\x1b]0;title\x07\x1b[2J\x9b31m\r\x7f\u202e"
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = proto(CHAIN)
    model.producer_name = model.graph.output[0].name = model.graph.node[-1].output[0] = NASTY
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = f"n{NASTY}"
    onnx.save(model, "nasty.onnx")
    model.graph.node[0].op_type, model.graph.node[0].input[0] = NASTY, "undefined"
    onnx.save(model, "broken.onnx")


@pytest.mark.parametrize(
    "line",
    [
        "info nasty.onnx",
        "run nasty.onnx --dim n{} 2",
        "verify nasty.onnx nasty.onnx --dim n{} 2",
        "diff nasty.onnx broken.onnx",
        "check broken.onnx",
        "save broken.onnx -o out.onnx",  # a warning
        "run broken.onnx",  # an error
        "info {}.onnx",
        "info nasty.onnx --{}",  # argparse's error
    ],
)
def test_control_characters_are_spelt_out(line, capsys):
    try:
        main([word.format(NASTY) for word in line.split()])
    except SystemExit:
        assert "--{}" in line
    printed = "".join(capsys.readouterr())
    assert r"\x1b]0;title" in printed and not CONTROL.search(printed)


def test_a_traceback_is_escaped_too(capsys, monkeypatch):
    def load(path):
        raise ValueError(NASTY)

    monkeypatch.setattr(api, "load", load)
    monkeypatch.setenv("ONNXGRAFT_DEBUG", "1")
    assert main(["info", "nasty.onnx"]) == 2
    assert capsys.readouterr().err.endswith(f"ValueError: {SHOWN}\n")


def test_json_stays_exact(capsys):
    assert main(["info", "nasty.onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"][0]["name"] == NASTY


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "onnxgraft.cli", "info", "nasty.onnx"]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, timeout=60)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (2, b"")
