import gzip
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest

from onnxgraft.cli.main import main
from onnxgraft.model import FileError, load, save
from onnxgraft.model.graph import wire
from support.models import CHAIN, model_with_payloads, parse, proto

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("m.onnx", b"\n<!DOCTYPE html><html>", "web page"),
        ("m.pt", b"PK\x03\x04....archive/data.pkl", "PyTorch"),
        ("m.pkl", pickle.dumps({"a": 1}), "pickle"),
        ("m.onnx", gzip.compress(b"x", mtime=0), "archive"),
        ("m.onnx.data", np.arange(99, dtype=np.float32).tobytes(), "external data file"),
        ("m.onnx", model_with_payloads().SerializeToString()[:5000], "cut short"),
        ("m.onnx", CHAIN.encode(), "is text"),
        ("m.json", proto(CHAIN).SerializeToString(), "binary model"),
        ("m.json", b'{"hello": 1}', "hello"),
        ("m.onnxtxt", b"<ir_version: 8> g (", "line"),
        ("m.onnxtxt", CHAIN.encode("utf-16"), "UTF-8"),
        ("m.pb", onnx.numpy_helper.from_array(np.ones(3)).SerializeToString(), "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_a_model_is_named_for_what_it_is(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileError, match=cause):
        load(tmp_path / name)


def test_a_folder_and_a_missing_file(tmp_path):
    with pytest.raises(FileError, match="is a folder"):
        load(tmp_path)
    with pytest.raises(FileError, match="does not exist"):
        load(tmp_path / "nothing.onnx")


def test_a_data_file_of_any_name_leads_to_its_model(tmp_path):
    onnx.save(
        model_with_payloads(), tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    with pytest.raises(FileError, match=r"open m\.onnx"):
        load(tmp_path / "raw")
    (tmp_path / "raw").write_text("version https://git-lfs.github.com/spec/v1")
    assert "'raw' is only a Git LFS pointer" in save(load(tmp_path / "m.onnx"), tmp_path / "out.onnx")[0]


@pytest.mark.parametrize(("versions", "named"), [((99, 18), "IR version 99"), ((10, 99), "opset 99")])
def test_a_newer_version_is_a_warning_and_is_kept(versions, named, tmp_path, capsys):
    onnx.save(
        proto('<ir_version: {}, opset_import: ["": {}]>'.format(*versions) + CHAIN), tmp_path / "m.onnx"
    )
    assert main(["save", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "out.onnx")]) == 0
    assert f"onnxgraft: warning: The model has {named}" in capsys.readouterr().err
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()


@pytest.mark.filterwarnings("error")
def test_the_newest_versions_that_onnx_knows_are_no_warning():
    parse(f'<ir_version: {onnx.IR_VERSION}, opset_import: ["": {onnx.defs.onnx_opset_version()}]>{CHAIN}')


def test_endless_nesting_is_refused():
    message = b""
    for number in [6, 5, 1] * 400 + [7]:
        message = b"".join(wire.make_field(number, wire.LENGTH_DELIMITED, message)[1:])
    with pytest.raises(FileError, match="nests more than"):
        parse(message)


def test_weights_are_not_read_into_memory(tmp_path):
    source = proto(CHAIN)
    big = np.zeros(1 << 21, np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(big, "raw"))
    source.graph.initializer.append(
        onnx.TensorProto(name="typed", data_type=1, dims=big.shape, float_data=big)
    )
    source.graph.node.append(onnx.helper.make_node("Constant", [], ["k"], value=source.graph.initializer[0]))
    onnx.save(source, tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        save(load(tmp_path / "m.onnx"), tmp_path / "out.onnx")
        assert tracemalloc.get_traced_memory()[1] < big.nbytes / 2
    finally:
        tracemalloc.stop()
