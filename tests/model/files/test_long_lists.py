"""Long lists stay on disk, and must behave as the tuples that they stand for."""

import os
import pickle
import random
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxgraft.model import FileError, SetAttributes, check, diff, from_proto, load, run, save
from onnxgraft.model.analysis.summary import summarize
from onnxgraft.model.files.arrays import to_array
from onnxgraft.model.graph import wire
from onnxgraft.model.graph.codec import encode
from onnxgraft.model.graph.constants import constant_of, small_elements
from onnxgraft.model.graph.long_lists import PAGE_BYTES, LongList, Run
from onnxgraft.model.operators.value_text import attribute_text
from support.models import CHAIN, applied, proto

LISTS = {
    "ints": (0, -1, 2**63 - 1, -(2**63), 0x40, 0x4A, *range(0, 10**7, 1000)),
    "floats": tuple(number / 4 for number in range(-5000, 5000)),
    "strings": (
        *(b"J\n\xff@"[: size % 5] * size for size in range(60)),
        b"J" * 2 * PAGE_BYTES,
        *(b"LEAF", b"") * 5000,
    ),
}
WORDS = [f"word{number}" for number in range(8000)]


def with_lists(**lists):
    source = proto(CHAIN)
    source.graph.node[0].attribute.extend(onnx.helper.make_attribute(*item) for item in lists.items())
    return source


def field(number, body):
    return wire.to_bytes(wire.join([wire.make_field(number, wire.LENGTH_DELIMITED, body)]))


def with_attribute(message):
    """A model whose one node has an attribute of exactly these bytes."""
    return b"\x08\x09" + field(7, field(1, field(4, b"Op") + field(5, field(1, b"list") + message)))


def encoder(words=WORDS):
    numbers = list(range(len(words)))
    node = onnx.helper.make_node(
        "LabelEncoder", ["x"], ["y"], "encode", domain="ai.onnx.ml", keys_strings=words, values_int64s=numbers
    )
    source = proto('<ir_version: 9, opset_import: ["ai.onnx.ml": 3]> g (string[1] x) => (int64[1] y) {}')
    source.graph.node.append(node)
    return source


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.onnx"


@pytest.fixture
def opened(path):
    """Write a ModelProto or bytes to a new file at `path`, and open that."""

    def write_and_load(source):
        path.unlink(missing_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
        return load(path)

    return write_and_load


@pytest.fixture
def pages_read(monkeypatch):
    pages, read_page = [], Run.read_page
    monkeypatch.setattr(Run, "read_page", lambda run, page: pages.append(page) or read_page(run, page))
    return pages


def list_in(model, kind):
    return getattr(model.graph.nodes[0].attributes[0], kind)


@pytest.mark.parametrize("kind", LISTS)
def test_a_long_list_behaves_as_its_tuple(kind, opened):
    expected = LISTS[kind]
    items = list_in(opened(with_lists(items=expected)), kind)
    assert isinstance(items, LongList)
    assert (len(items), hash(items), repr(items)) == (len(expected), hash(expected), repr(expected))
    assert items == expected == items
    assert items != (*expected[:-1], expected[2])
    for key in (
        0,
        60,
        255,
        256,
        -1,
        slice(20, 9000),
        slice(None, None, -700),
        slice(99, 9),
        slice(9990, 10**6),
    ):
        assert items[key] == expected[key]
    with pytest.raises(IndexError):
        items[len(expected)]


def test_opening_labelling_checking_and_saving_decode_only_the_first_pages(opened, pages_read, path):
    model = opened(encoder())
    summarize(model)
    assert attribute_text(model.graph.nodes[0].attributes[0]).endswith("word15, … 8,000 in all]")
    assert check(model) == []
    save(model, path.with_name("out.onnx"))
    assert len(pages_read) == 2
    assert path.with_name("out.onnx").read_bytes() == path.read_bytes()


def test_long_lists_take_no_memory(path):
    source = with_lists(items=[1.0] * 400_000)
    source.graph.initializer.append(onnx.helper.make_tensor("blob", 8, [1], [b"x" * 2_000_000]))
    onnx.save(source, path)
    tracemalloc.start()
    try:
        model = load(path)
        assert small_elements(model.graph.initializers[-1], 16) is None
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_changing_another_field_copies_the_list(is_on_disk, opened):
    source = with_lists(**LISTS)
    model = opened(source) if is_on_disk else from_proto(source)
    for attribute, expected in zip(
        model.graph.nodes[0].attributes, source.graph.node[0].attribute, strict=True
    ):
        assert getattr(attribute, attribute.name) == LISTS[attribute.name]
        expected.name = "renamed"
        assert wire.to_bytes(encode(replace(attribute, name="renamed"))) == expected.SerializeToString()


PACKED_INTS = field(8, b"".join(map(wire.encode_varint, LISTS["ints"])))
PLAIN_INTS = b"".join(b"\x40" + wire.encode_varint(number) for number in LISTS["ints"])


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("ints", PACKED_INTS),
        ("floats", field(7, struct.pack("<10000f", *LISTS["floats"]))),
        ("ints", b"\x40\x07" + PACKED_INTS + PLAIN_INTS),
        ("ints", PLAIN_INTS + field(13, b"a doc string") + PLAIN_INTS),
        ("ints", PLAIN_INTS + b"\xc0\x00\x07\x40\x87\x80\x00"),
    ],
    ids=["packed ints", "packed floats", "mixed", "interrupted", "padded"],
)
def test_every_encoding_is_read_as_protobuf_does_and_kept(kind, message, opened, path):
    model = opened(with_attribute(message))
    expected = onnx.load(path).graph.node[0].attribute[0]
    assert list(list_in(model, kind)) == getattr(expected, kind)
    attribute = model.graph.nodes[0].attributes[0]
    assert wire.to_bytes(encode(replace(attribute, name="new"))) == field(1, b"new") + message
    shortened = onnx.AttributeProto.FromString(wire.to_bytes(encode(replace(attribute, **{kind: (1, 2)}))))
    assert getattr(shortened, kind) == [1, 2]


def test_diff_compares_the_items_however_they_are_written(opened):
    plain = opened(with_attribute(PLAIN_INTS))
    assert not diff(plain, opened(with_attribute(PACKED_INTS)))
    assert not diff(plain, from_proto(onnx.ModelProto.FromString(with_attribute(PLAIN_INTS))))
    for kind, items in LISTS.items():
        changed = (*items[:9000], items[2], *items[9001:])
        assert "at [9000]" in str(diff(opened(with_lists(items=items)), opened(with_lists(items=changed)))), (
            kind
        )


def test_diff_does_not_decode_lists_that_are_written_alike(opened, pages_read):
    old, new = opened(encoder()), opened(encoder())
    assert not diff(old, new)
    assert len(set(pages_read)) == 4  # the first of each list


@pytest.mark.parametrize(("old", "new", "differ"), [(0.0, -0.0, True), (np.nan, np.nan, False)])
def test_diff_tells_the_zeros_apart_and_takes_nan_as_equal(old, new, differ, opened):
    in_memory = from_proto(with_lists(items=(*LISTS["floats"], new)))
    assert bool(diff(opened(with_lists(items=(*LISTS["floats"], old))), in_memory)) == differ


def test_a_list_outlives_a_save_over_its_file(opened, path):
    model = opened(encoder())
    edited = applied(SetAttributes(["encode"], {"keys_strings": WORDS[::-1]}), model)
    for version, number in ((edited, 3999), (model, 4000)):
        save(version, path)
        assert run(version, {"x": np.array(["word4000"], object)})["y"] == [number]
    assert path.read_bytes() == encoder().SerializeToString()


@pytest.mark.parametrize("new_content", [b"", encoder(WORDS[::-1]).SerializeToString()], ids=["cut", "other"])
def test_a_rewritten_file_is_an_error_and_never_wrong_items(new_content, opened, path):
    model = opened(encoder())
    path.write_bytes(new_content + b"\x28\x01")
    assert attribute_text(model.graph.nodes[0].attributes[0]).startswith("[word0, ")
    for job in (lambda: list_in(model, "strings")[4000], lambda: save(model, path.with_name("out.onnx"))):
        with pytest.raises(FileError, match="changed by another program"):
            job()
    assert not path.with_name("out.onnx").exists()
    assert "changed by another program" in str(*check(model))


def test_a_list_outlives_a_touch_of_its_file(opened, path):
    model = opened(encoder())
    os.utime(path, ns=(0, 0))
    save(model, path)
    assert path.read_bytes() == encoder().SerializeToString()


def test_a_pickled_node_carries_its_lists(opened):
    for source in (with_lists(**LISTS), with_attribute(PACKED_INTS)):
        node = opened(source).graph.nodes[0]
        copy = pickle.loads(pickle.dumps(node))
        assert wire.to_bytes(encode(copy)) == wire.to_bytes(encode(node))
        assert copy.attributes[-1].ints == node.attributes[-1].ints


def test_a_tensor_of_strings_stays_on_disk(opened):
    source = proto(CHAIN)
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.array(WORDS, object), "words"))
    tensor = opened(source).graph.initializers[-1]
    assert isinstance(tensor.strings, LongList)
    assert to_array(tensor).tolist() == WORDS


@pytest.mark.parametrize("kind", LISTS)
def test_a_constant_is_decoded_only_for_its_elements(kind, opened, pages_read):
    source = proto(CHAIN)
    items = WORDS if kind == "strings" else LISTS[kind]
    source.graph.node.append(onnx.helper.make_node("Constant", [], ["k"], **{f"value_{kind}": items}))
    tensor = constant_of(opened(source).graph.nodes[-1])
    assert (tensor.dims, len(pages_read)) == ((len(items),), 1)
    assert to_array(tensor).tolist() == list(items)


def test_a_damaged_list_is_refused_on_opening_or_read_as_protobuf_does(opened, path):
    chance = random.Random(0)
    for whole in (with_lists(**LISTS).SerializeToString(), with_attribute(PACKED_INTS)):
        for _ in range(20):
            position = chance.randrange(100, len(whole) - 100)
            damage = chance.choice([b"\xff" * 12, chance.randbytes(2), b"\0"])
            damaged = whole[:position] + damage + whole[position + len(damage) :]
            try:
                model = opened(damaged)
            except FileError:
                continue
            expected = onnx.load(path).graph.node[0].attribute
            for attribute, other in zip(model.graph.nodes[0].attributes, expected, strict=True):
                assert (attribute.ints, attribute.strings) == (tuple(other.ints), tuple(other.strings))
                assert np.array_equal(attribute.floats[:], other.floats, equal_nan=True)
            assert wire.to_bytes(encode(model)) == damaged
