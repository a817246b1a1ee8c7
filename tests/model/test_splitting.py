import numpy as np
import onnx
import pytest

from onnxgraft.model import EditError, FileError, SetShapes, load, save, split
from onnxgraft.model.splitting import balance, cuts
from onnxgraft.model.splitting import stages as stages_module
from support import oracle
from support.cached_decoder import cached_decoder, cached_decoder_feeds, run_in_turn
from support.decoder import decoder, decoder_feeds
from support.models import model_with_payloads, operators, parse, proto, run
from support.shared import real_model


def assert_equals_whole(stages, model, folder, *all_feeds):
    stages.save(folder)
    for feeds in all_feeds:
        expected, known = run(model, feeds), run_in_turn(sorted(folder.glob("*.onnx")), feeds)
        oracle.assert_same({name: known[name] for name in expected}, expected)


def weights(stage):
    return {weight.name for weight in stage.model.graph.initializers if len(weight.dims) > 1}


def with_matrices(text, **shapes):
    model = proto(text)
    for name, shape in shapes.items():
        values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return parse(model)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"parts": 2}, 2),
        ({"parts": 5}, 5),
        ({"max_size": 0.045}, 3),
        ({"after": ["layers.2", "layers.0"]}, 3),
    ],
)
def test_stages_in_turn_equal_the_whole_at_any_size(tmp_path, options, count, tied):
    model = parse(cached_decoder(tied=tied))
    stages = split(model, **options)
    assert len(stages) == count
    feeds = cached_decoder_feeds(), cached_decoder_feeds(batch=1, length=7, past=0)
    assert_equals_whole(stages, model, tmp_path, *feeds)
    assert [stage.size for stage in stages] == [path.stat().st_size for path in stages.paths(tmp_path)]
    assert max(stage.size for stage in stages) <= options.get("max_size", 1) * 1e6


def test_a_size_is_met_where_the_nodes_outweigh_the_weights():
    source = cached_decoder()
    for node in source.graph.node:
        node.doc_string = "An exporter's stack trace. " * 150
    stages = split(parse(source), max_size=0.2)
    assert len(stages) <= 4 and max(stage.size for stage in stages) <= 200_000
    with pytest.raises(EditError, match="with its nodes, the largest has at least"):
        split(parse(source), max_size=0.02)


def test_a_stage_has_only_its_own_weights_and_caches_and_repeats_the_mask():
    first, second = split(parse(cached_decoder()), parts=2)
    assert first.model.graph.input_names == ("ids", "mask", "past_0", "past_1")
    assert first.model.graph.output_names == ("keys", "x_1", "present_0", "present_1")
    assert second.model.graph.input_names == ("keys", "x_1", "mask", "past_2", "past_3")
    assert second.model.graph.output_names == ("logits", "present_2", "present_3")
    assert weights(second) == {"head", *(f"{name}_{n}" for name in ("wk", "wu", "wd") for n in (2, 3))}
    assert weights(first).isdisjoint(weights(second))


def test_a_tied_table_is_in_the_first_and_the_last_stage_only():
    stages = split(parse(cached_decoder(tied=True)), parts=3)
    assert ["table" in weights(stage) for stage in stages] == [True, False, True]
    assert stages.notes == ["Stages 1 and 3 each need 'table', of 8.2 kB."]


def test_a_model_without_modules_is_cut_on_its_residual_stream(tmp_path):
    model = parse(decoder(casts=True))
    stages = split(model, parts=2)
    assert max(stage.size for stage in stages) < 0.55 * sum(stage.size for stage in stages)
    assert_equals_whole(stages, model, tmp_path, decoder_feeds())


def test_the_narrowest_place_wins_over_a_slightly_more_even_one():
    model = with_matrices(
        """g (float[N, 64] x) => (float[N, 64] y) {
            a = MatMul(x, w1)  b = MatMul(a, w2)  narrow = Relu(b)
            c = MatMul(narrow, w3)  y = MatMul(c, w4) }""",
        w1=(64, 64), w2=(64, 2), w3=(2, 68), w4=(68, 64),
    )  # fmt: skip
    assert split(model, parts=2)[1].received == ("narrow",)


def test_a_table_that_is_cut_to_size_counts_for_the_node_that_reads_it():
    model = with_matrices(
        """g (int64[N] ids) => (float[N, 32] y) <int64[1] zero = {0}> {
            n = Shape(ids)  positions = Slice(table, zero, n)  x = Gather(words, ids)  a = Add(x, positions)
            b = MatMul(a, w1)  y = MatMul(b, w2) }""",
        words=(4, 32), table=(64, 32), w1=(32, 32), w2=(32, 32),
    )  # fmt: skip
    assert list(map(weights, split(model, parts=2))) == [{"words", "table"}, {"w1", "w2"}]


def test_a_side_value_is_passed_on_if_that_takes_fewer_bytes_than_its_table(tmp_path):
    model = with_matrices(
        """g (float[N, 32] x) => (float[N, 32] y) <int64[1] zero = {0}> {
            n = Shape<end = 1>(x)  positions = Slice(table, zero, n)  rows = Shape(table)
            a = MatMul(x, w1)  [end] b = Add(a, positions)  c = MatMul(b, w2)  d = Add(c, positions)
            count = ReduceProd(rows)  scale = Cast<to = 1>(count)  y = Mul(d, scale) }""",
        table=(512, 32), w1=(32, 32), w2=(32, 32),
    )  # fmt: skip
    stages = split(model, after="end")
    assert (stages[1].received, weights(stages[1])) == (("positions", "b"), {"w2"})
    assert_equals_whole(stages, model, tmp_path, {"x": np.ones((5, 32), np.float32)})


def test_a_mask_that_is_longer_than_its_symbols_say_keeps_its_own_size(tmp_path):
    model = with_matrices(
        """g (int64[B, S] ids, int64[B, S] mask) => (float[B, S, 8] y) {
            size = Shape<start = 1>(mask)  length = Cast<to = 1>(size)  on = Cast<to = 1>(mask)
            sum = ReduceSum(on)  x = Gather(table, ids)  [end] h = Mul(x, sum)  k = MatMul(h, w)
            y = Mul(k, length) }""",
        table=(8, 8), w=(8, 8),
    )  # fmt: skip
    feeds = {"ids": np.ones((1, 2), np.int64), "mask": np.ones((1, 5), np.int64)}
    assert_equals_whole(split(model, after="end"), model, tmp_path, feeds)


def test_fixed_sizes_stay_fixed_in_every_stage():
    model = SetShapes(dims={"B": 1, "S": 3, "P": 5, "T": 8}).apply(parse(cached_decoder()))
    for stage in split(model, parts=3):
        assert all(dim.size for info in stage.model.graph.inputs for dim in info.type.tensor.shape.dims)
        assert all(
            info.type.tensor.element == 1 for info in stage.model.graph.inputs if info.name in stage.received
        )


@pytest.mark.parametrize("options", [{"parts": 2}, {"after": ["first"]}])
def test_integers_cross_between_q_and_dq_and_weights_keep_their_dq(tmp_path, options):
    model = parse("""g (float[N, 2] x) => (float[N, 2] y)
        <float s = {0.1}, int8 z = {0}, int8[2, 2] w1 = {1, 2, 3, 4}, int8[2, 2] w2 = {4, 3, 2, 1}> {
        f1 = DequantizeLinear(w1, s, z)  f2 = DequantizeLinear(w2, s, z)  [first] a = MatMul(x, f1)
        q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(d, f2) }""")
    stages = split(model, **options)
    assert (stages[1].received, weights(stages[0]), weights(stages[1])) == (("q",), {"w1"}, {"w2"})
    assert_equals_whole(stages, model, tmp_path, {"x": np.ones((3, 2), np.float32)})


def test_random_numbers_are_drawn_once():
    model = parse("""g (float[2] x) => (float[2] y) {
        noise = RandomNormal<shape = [2]>()  [end] a = Add(x, noise)  y = Sub(a, noise) }""")
    assert operators(split(model, after="end")[1].model.graph) == ["Sub"]


def test_functions_bodies_and_external_data_go_where_they_are_needed(tmp_path):
    save(parse(model_with_payloads()), tmp_path / "model.onnx", external_data=True)
    model = load(tmp_path / "model.onnx")
    stages = split(model, after=["second", "f"])
    assert [len(stage.model.functions) for stage in stages] == [0, 1, 0]
    assert stages[2].model.graph.input_names == ("f", "c")
    all_feeds = [{"x": np.ones(512, np.float32), "c": np.array(choice)} for choice in (True, False)]
    assert_equals_whole(stages, model, tmp_path / "stages", *all_feeds)
    for stage, path in zip(stages, stages.paths(tmp_path / "stages"), strict=True):
        assert sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) <= stage.size


def test_many_stages_without_weights_sort_in_running_order(tmp_path):
    chain = " ".join(f"v{number + 1} = Sin(v{number})" for number in range(24))
    model = parse(f"g (float[2] v0) => (float[2] v24) {{ {chain} }}")
    stages = split(model, parts=12)
    assert {len(stage.model.graph.nodes) for stage in stages} == {2}
    assert_equals_whole(stages, model, tmp_path, {"v0": np.ones(2, np.float32)})


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "Give one of"),
        ({"parts": 2, "max_size": 1}, "Give one of"),
        ({"parts": 1}, "2 or more"),
        ({"parts": 500}, "at most 54"),
        ({"max_size": float("nan")}, "above 0"),
        ({"max_size": 0.005}, "alone has 8.2 kB"),
        ({"after": ["head"]}, "nothing comes after"),
        ({"after": ["causal"]}, "computes no data"),
        ({"after": ["layers.9"]}, "no node or module"),
    ],
)
def test_what_cannot_be_done_is_refused(options, reason):
    with pytest.raises(EditError, match=reason):
        split(parse(cached_decoder()), **options)


def test_stages_of_two_splits_never_lie_side_by_side(tmp_path, monkeypatch):
    model = parse(cached_decoder())
    split(model, parts=3).save(tmp_path / "old")
    with pytest.raises(FileError, match=r"model_stage3\.onnx of an earlier split"):
        split(model, parts=2).save(tmp_path / "old")

    def fail_at_the_second(stage, path, **options):
        if "stage2" in path.name:
            raise FileError("The disk is full.")
        return save(stage, path, **options)

    monkeypatch.setattr(stages_module, "save", fail_at_the_second)
    with pytest.raises(FileError, match="disk is full"):
        split(model, parts=2).save(tmp_path / "new", external_data=True)
    assert not (tmp_path / "new").exists()


def test_a_real_decoder_of_thirty_layers_is_balanced():
    stages = split(load(real_model("smollm2_135m_dynamo")), parts=3)
    assert max(stage.size for stage in stages) < 0.35 * sum(stage.size for stage in stages)
    assert ["lm_head.weight" in weights(stage) for stage in stages] == [True, False, True]
    assert [len(stage.received) for stage in stages] == [0, 1, 1]


def test_only_a_few_cuts_through_many_parallel_branches_are_tried(tmp_path, monkeypatch):
    names = [f"h{number}" for number in range(100)]
    branches = " ".join(f"{name} = Tanh(x)" for name in names)
    model = parse(f"g (float[2] x) => (float[2] y) {{ {branches} y = Sum({', '.join(names)}) }}")
    tried, cut_at = set(), cuts.Gaps.cut_at
    monkeypatch.setattr(cuts.Gaps, "cut_at", lambda gaps, gap: tried.add(gap) or cut_at(gaps, gap))
    monkeypatch.setattr(balance, "_MAX_TOTAL_WIDTH", 1)
    stages = split(model, parts=3)
    assert len(stages) == 3 and len(tried) == 2
    assert_equals_whole(stages, model, tmp_path, {"x": np.ones(2, np.float32)})
