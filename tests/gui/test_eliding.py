import random

import pytest

from onnxgraft.gui.eliding import elide, elide_quoted

HEADS = [f"/model.23/cv{a}.{b}/cv{a}.{b}.2/Conv_output_0" for a in (2, 3) for b in range(3)]
STEPS = [f"Feed a constant to input {slot} of NonMaxSuppression" for slot in (2, 3, 4)]
CACHES = [
    f"past_key_values.{layer}.{side}.{part}"
    for layer in (1, 2, 10)
    for side in ("decoder", "encoder")
    for part in ("key", "value")
]


@pytest.mark.parametrize(("labels", "width"), [(HEADS, 12), (HEADS, 26), (STEPS, 24), (CACHES, 24)])
def test_labels_stay_different(labels, width):
    short = [elide(label, width, peers=labels) for label in labels]
    assert len(set(short)) == len(labels), short
    assert max(map(len, short)) <= width


def test_what_is_common_goes_and_the_room_is_used():
    assert elide(HEADS[4], 24, peers=HEADS) == "…cv3.1/…Conv_output_0"
    assert elide(STEPS[1], 26, peers=STEPS) == "Feed a…to input 3 of…"


def test_without_peers_a_name_keeps_its_index_and_its_end():
    short = elide("/encoder/layer.3/attention/self/query/MatMul", 28)
    assert "layer.3" in short and short.endswith("query/MatMul")


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (48, "float32[batch_size×12×past_sequence_length×64]"),
        (34, "float32[batch_si…×12×past_seq…×64]"),
        (20, "[batc…×12×past…×64]"),
    ],
)
def test_a_shape_keeps_every_axis(width, expected):
    assert elide("float32[batch_size × 12 × past_sequence_length × 64]", width) == expected


def test_a_sentence_keeps_its_words_and_shortens_its_names():
    first, second = (
        f"/model/decoder/layers.{n}/encoder_attention/out_projection/MatMul_output_0" for n in (1, 2)
    )
    short = elide_quoted(f"It's '{first}' that doesn't fit '{second}'.")
    assert short.startswith("It's '") and "' that doesn't fit '" in short
    assert "layers.1" in short and "layers.2" in short and len(short) < len(first + second)


def test_any_text_fits_on_one_line():
    chance, pieces = random.Random(0), ["a", "Conv", "12", *"/._ []'…\n", " × ", "é" * 30]
    for _ in range(500):
        texts = ["".join(chance.choices(pieces, k=chance.randrange(20))) for _ in range(3)]
        short = elide(texts[0], width := chance.randint(1, 40), peers=texts)
        assert len(short) <= width and short.isprintable()


def test_a_word_with_an_index_that_is_too_long_keeps_its_end():
    weights = [f"conv2d_{number}.w_0" for number in (197, 198)]
    assert elide(weights[0], 12, peers=weights) == "…v2d_197.w_0"
    assert elide("softmax_11.tmp_0", 14) == "…tmax_11.tmp_0"


@pytest.mark.parametrize(("text", "shown"), [("", ""), ("name", "…")])
def test_a_column_narrower_than_its_margins_is_no_error(text, shown):
    assert elide(text, -3) == shown
