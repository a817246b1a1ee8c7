"""After an edit, the drawing is patched. It must show what one made from nothing would."""

import gc
import random

import pytest

from onnxgraft.gui.canvas.diagram import Diagram
from onnxgraft.gui.canvas.fonts import canvas_fonts
from onnxgraft.gui.canvas.scene import Scene
from onnxgraft.gui.canvas.view_state import ArithmeticDisplay, ViewState
from onnxgraft.gui.layout import OUTSIDE, flatten
from onnxgraft.model import AddNode, Connect, Delete, EditError, Expose, Rename
from onnxgraft.model.graph.sites import main_site
from onnxgraft.model.inference.infer import infer_types
from support.geometry import edges_through_boxes, overlapping_boxes
from support.models import parse

BLOCK = """["/b{at}/k"] k{at} = Constant<value = float {{2}}>() ["/b{at}/m"] m{at} = Mul(v{at}, k{at})
    ["/b{at}/a"] a{at} = Add(m{at}, w) ["/b{at}/r"] r{at} = Relu(a{at})
    ["/b{at}/in/size"] z{at} = Shape(r{at}) ["/b{at}/in/most"] n{at} = Max(z{at}, z0)
    ["/b{at}/in/e"] e{at} = Expand(r{at}, n{at}) ["/b{at}/s"] v{after} = Sum(e{at}, v{at}, mask, past{at})"""

QUANTIZED_BLOCK = """["/b{at}/w"] d{at} = DequantizeLinear(stored, s) ["/b{at}/m"] m{at} = Mul(v{at}, d{at})
    ["/b{at}/in/q"] q{at} = QuantizeLinear(m{at}, s) ["/b{after}/dq"] f{at} = DequantizeLinear(q{at}, s)
    ["/b{at}/in/dq"] a{at} = DequantizeLinear(q{at}, s) ["/b{at}/in/r"] r{at} = Relu(f{at})
    ["/b{at}/pq"] p{at} = QuantizeLinear(past{at}, s) ["/b{at}/pd"] e{at} = DequantizeLinear(p{at}, s)
    ["/b{at}/in/n"] n{at} = Neg(r{at}) ["/b{at}/s"] v{after} = Sum(n{at}, f{at}, mask, e{at}, w)"""


def contents(diagram):
    keys = [box.key for box in diagram.boxes]
    assert diagram.numbers == {key: at for at, key in enumerate(keys)}
    links = [
        (keys[source], out, keys[target], port, diagram.wire(at), bool(diagram.is_capture[at]))
        for at, (source, out, target, port) in enumerate(diagram.links.tolist())
    ]
    homes = {node.id: diagram.card_of(node.id) for node in diagram.site.graph.nodes}
    frames = [diagram.frames[at].key if at != OUTSIDE else () for at in diagram.card_frames]
    return (
        dict(zip(keys, frames, strict=True)),
        diagram.arithmetic and diagram.arithmetic.ids,
        diagram.quantizers.ids,
        dict(zip(keys, zip(diagram.cards, diagram.boxes, strict=True), strict=True)),
        sorted(links, key=repr),
        {id_: at is not None and keys[at] for id_, at in homes.items()},
    )


def any_edit(chance, site, step):
    node, other = chance.sample(site.graph.nodes, 2)
    value, reference = other.outputs[0], site.reference(node)
    return chance.choice(
        [
            Delete([reference], reconnect=chance.random() < 0.6, with_weights=chance.random() < 0.5),
            AddNode(chance.choice(["Neg", "Softplus"]), [value], splice=chance.random() < 0.6),
            Connect(reference, 0, chance.choice([value, "w", "k0", "z3", "mask", "past4", ""])),
            Rename(values={chance.choice([value, "mask", "w"]): f"a rather long name {step}"}),
            Expose([value]),
        ]
    )


@pytest.mark.parametrize(
    ("block", "arithmetic"),
    [*((BLOCK, display) for display in ArithmeticDisplay), (QUANTIZED_BLOCK, ArithmeticDisplay.SHOWN)],
    ids=["shown", "dimmed", "hidden", "quantized"],
)
@pytest.mark.parametrize("is_grouped", [False, True])
def test_a_patched_scene_shows_what_a_fresh_one_does_and_nothing_overlaps(
    qapp, is_grouped, block, arithmetic
):
    chance, patched = random.Random(f"{is_grouped} {arithmetic}"), 0
    blocks = "\n".join(block.format(at=at, after=at + 1) for at in range(52))
    inputs, outputs = ("".join(f", float[2] {stem}{at}" for at in range(52)) for stem in ("past", "a"))
    model = parse(f"""g (float[2] v0, float[2] mask {inputs}) => (float[2] v52 {outputs})
        <float[2] w = {{1, 2}}, int8[2] stored = {{3, 4}}, float s = {{0.5}}> {{ {blocks} }}""")
    expanded = frozenset((f"b{at}", "in")[:depth] for at in range(0, 52, 3) for depth in (1, 1 + at % 2))
    view_state = ViewState(is_grouped, expanded, arithmetic=arithmetic)
    scene = Scene(main_site(model), canvas_fonts(), view_state)
    for step in range(30):
        try:
            site = main_site(any_edit(chance, scene.site, step).apply(scene.site.model))
        except EditError:
            continue
        scene = Scene(site, canvas_fonts(), view_state, None, scene)
        patched += scene.diagram.changed is not None
        assert contents(scene.diagram) == contents(Diagram(site, canvas_fonts(), view_state))
        assert scene.layout.rects[:, 2:].tolist() == [[box.width, box.height] for box in scene.diagram.boxes]
        assert scene.category_codes.tolist() == [
            scene.categories[card.category] for card in scene.diagram.cards
        ]
        assert overlapping_boxes(scene.layout.rects) == 0
        assert (
            edges_through_boxes(scene.layout.rects, flatten(scene.layout.segments.pieces().curves, 16)) == 0
        )
    assert patched > 15
    assert bool(scene.diagram.groups) == bool(scene.diagram.frames) == is_grouped


def test_an_edit_leaves_nothing_large_to_the_garbage_collector(qapp):
    """The window collects only while it is at rest, so a cycle around a version piles up during fast work."""
    blocks = "\n".join(BLOCK.format(at=at, after=at + 1) for at in range(9))
    model = parse(f"g (float[2] v0, float[2] mask) => (float[2] v9) <float[2] w = {{1, 2}}> {{ {blocks} }}")
    view_state, scene = ViewState(True, frozenset({("b3",)}), arithmetic=ArithmeticDisplay.DIMMED), None
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for at in range(9):
            model = Rename(values={f"r{at}": f"new{at}"}).apply(model)
            scene = Scene(main_site(model), canvas_fonts(), view_state, None, scene)
            assert infer_types(model).of(main_site(model), "v0")
        gc.collect()
        left = {type(garbage).__name__ for garbage in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert left.isdisjoint({"Index", "_Tree", "Diagram", "Grouping", "Scene", "Layout", "Inference"})


def test_a_card_that_was_placed_by_hand_stays_so_only_in_that_view(qapp):
    blocks = "\n".join(BLOCK.format(at=at, after=at + 1) for at in range(20))
    site = main_site(
        parse(f"g (float[2] v0, float[2] mask) => (float[2] v20) <float[2] w = {{1, 2}}> {{ {blocks} }}")
    )
    node, flat = site.index.producers["r15"][0], Scene(site, canvas_fonts())
    x, y = flat.place(node.id)
    pins = {node.id: flat.pin(x + 300, y)}
    assert Scene(site, canvas_fonts(), None, pins).place(node.id) == (x + 300, y)
    for view_state in (ViewState(True, frozenset({("b15",)})), ViewState(focus=frozenset({node.id}))):
        assert Scene(site, canvas_fonts(), view_state, pins).place(node.id) == Scene(
            site, canvas_fonts(), view_state
        ).place(node.id)
