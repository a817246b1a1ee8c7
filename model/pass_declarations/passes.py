"""The declaration of every whole-model pass, in the order of `--help` and of each group of the Model menu."""

from __future__ import annotations

from collections.abc import Set
from typing import TYPE_CHECKING

from onnxgraft import model as api
from onnxgraft.model.graph.sites import Site, main_site
from onnxgraft.model.pass_declarations import previews, processing, tables
from onnxgraft.model.pass_declarations.declaration import Command, Form, MenuRow, PassDeclaration
from onnxgraft.model.pass_declarations.parameters import Names, Nodes, Pairs, Switch, Value, Version

if TYPE_CHECKING:
    from onnxgraft.model.edits.edit import Result


def _has_input(site: Site, nodes: Set[int], values: Set[str]) -> bool:
    return site.is_main and not values.isdisjoint(site.index.inputs)


def _has_input_or_output(site: Site, nodes: Set[int], values: Set[str]) -> bool:
    return site.is_main and not values.isdisjoint((*site.index.inputs, *site.index.outputs))


def _known_opsets() -> range:
    from onnxgraft.model.edits.passes.opset.convert_opset import known_opsets

    return known_opsets()


def _known_ir_versions() -> range:
    from onnxgraft.model.edits.passes.opset.set_ir_version import known_ir_versions

    return known_ir_versions()


def _report_rules(result: Result) -> list[str]:
    from onnxgraft.model.edits.passes.optimize.report import OptimizeResult

    assert isinstance(result, OptimizeResult)
    summary = result.summary or ([] if result.places else ["There was nothing to optimize."])
    return [*summary, *result.describe_rules()]


# The commands that two passes share.
_SET_INPUT = Command(
    "set-input",
    "Change inputs, and bring the shapes that follow up to date.",
    hint="Give --shape, --dim, --batch, --dtype or --layout.",
    report=lambda result: api.interface_changes(result.model),
)
_CLEAN = Command(
    "clean",
    "Remove what is unused or does nothing.",
    report=lambda result: result.summary or ["There was nothing to remove."],
)
_OPSET = Command(
    "opset", "Convert to another opset, or set the IR version.", hint="Give --version N or --ir N."
)

PASSES = [
    PassDeclaration(
        lambda: api.SetShapes,
        _SET_INPUT,
        MenuRow(
            "model.set_shapes",
            "Change input shapes or &batch size…",
            group=1,
            keywords="resize dynamic static fix",
            keys="Ctrl+B",
            is_enabled=lambda model: bool(tables.input_shapes(model)),
            suits_selection=_has_input,
        ),
        Form(
            "Change input shapes",
            "Change",
            table=tables.shape_rows,
            implied=tables.implied_shapes,
            preview=previews.describe_outputs,
        ),
        [
            Pairs(
                "shapes",
                "--shape",
                ("NAME", "1,3,h,w"),
                "an input's new shape, in the model's present layout",
            ),
            Pairs("dims", "--dim", ("SYMBOL", "SIZE"), "a size, or another symbol, for a symbolic dimension"),
            Value("batch", "--batch", "SIZE", "a size or a symbol for the batch axis of all inputs"),
            Switch(
                "repair",
                "--no-repair",
                "only report nodes that hard-code an old size",
                label="Repair nodes that hard-code an old size",
                sets=False,
                is_checked=True,
            ),
        ],
    ),
    PassDeclaration(
        lambda: api.AdaptInterface,
        _SET_INPUT,
        MenuRow(
            "model.adapt_interface",
            "Change element types and &layouts…",
            group=1,
            keywords="dtype cast transpose nchw nhwc uint8",
            suits_selection=_has_input_or_output,
        ),
        Form(
            "Change element types and layouts",
            "Change",
            note="A Cast or a Transpose is added. Values are not scaled.",
            table=tables.type_and_layout_rows,
            preview=previews.describe_interface,
        ),
        [
            Pairs(
                "types", "--dtype", ("NAME", "TYPE"), "an input's or output's element type, by adding a Cast"
            ),
            Pairs("layouts", "--layout", ("NAME", "LAYOUT"), "NHWC, NCHW or OLD:NEW, by adding a Transpose"),
        ],
    ),
    processing.PREPROCESS,
    processing.POSTPROCESS,
    PassDeclaration(
        lambda: api.Optimize,
        Command("optimize", "Clean, fold, simplify and fuse.", report=_report_rules),
        MenuRow(
            "model.optimize",
            "Optimi&ze…",
            group=2,
            keywords="simplify fuse slim rules attention batchnorm",
            suits_selection=lambda site, nodes, values: len(nodes) > 1,
        ),
        parameters=[
            Value("opset", "--opset", "N", "convert to this opset first; 23 has Attention", convert=int),
            Switch("contrib", "--contrib", "also fuse to onnxruntime's com.microsoft operators"),
            Names("only", "--only", "RULE", "apply just these rules; `onnxgraft rules` lists them"),
            Names("skip", "--skip", "RULE", "leave these rules out, or with RULE@PATTERN only at some nodes"),
            Nodes("nodes", "--node", "change only these"),
            Names("modules", "--module", "MODULE", "change only the nodes of these modules"),
            Names("keep_nodes", "--keep-node", "PATTERN", "leave these alone: a glob on names, or a module"),
        ],
        has_page=True,
    ),
    PassDeclaration(
        lambda: api.Clean,
        _CLEAN,
        MenuRow("model.clean", "&Clean up", group=2, keywords="simplify optimize prune unused"),
    ),
    PassDeclaration(
        lambda: api.Fold,
        _CLEAN,
        MenuRow("model.fold", "&Fold constants", group=2, keywords="simplify optimize"),
        chosen_by=("--fold", "also fold constants and shape arithmetic"),
    ),
    PassDeclaration(
        lambda: api.ConvertToFloat16,
        Command("float16", "Convert the model, or some nodes, to float16.", is_tuned="for a budget"),
        MenuRow(
            "model.float16",
            "Convert to float1&6…",
            group=1,
            keywords="fp16 half precision",
            suits_selection=lambda site, nodes, values: len(nodes) > 1,
        ),
        Form(
            "Convert to float16",
            "Convert",
            note="To meet an error budget, choose float16 on the Quantize page.",
            preview=previews.describe_weights_and_casts,
        ),
        [
            Switch(
                "keep_io",
                "--keep-io",
                "inputs and outputs stay float32",
                label="Keep inputs and outputs in float32",
                is_checked=True,
                needs_whole_model=True,
            ),
            Names(
                "keep",
                "--keep",
                "OP",
                "these operators stay in float32",
                label="Operators to keep",
                placeholder="such as Softmax, Pow",
                splits_at_spaces=True,
            ),
            Names(
                "keep_nodes",
                "--keep-node",
                "PATTERN",
                "these nodes stay in float32: a glob on names, or a module",
                label="Nodes to keep",
                placeholder="names, wildcards or modules, such as */mlp/*, layers.10",
            ),
            Nodes("nodes", "--node", "convert only these", label="Convert", excluding="keep_nodes"),
        ],
    ),
    PassDeclaration(
        lambda: api.ConvertToFloat32,
        Command(
            "float32",
            "Convert float16 and bfloat16 to float32.",
            report=lambda result: result.summary or ["Nothing is float16 or bfloat16."],
        ),
        MenuRow("model.float32", "Convert to float&32", group=1, keywords="fp32 bfloat16 widen precision"),
    ),
    PassDeclaration(
        lambda: api.Dequantize,
        Command(
            "dequantize",
            "Take a quantized model back to float.",
            report=lambda result: result.summary or ["There was nothing to dequantize."],
        ),
        MenuRow("model.dequantize", "&Dequantize…", group=1, keywords="float int8 qdq remove strip"),
        Form(
            "Dequantize",
            "Dequantize",
            note="A Q/DQ pair also clamps, and may stand for an activation. So its range stays as a Clip.",
        ),
        [
            Switch(
                "drop_ranges",
                "--drop-ranges",
                "leave only a Relu or a Clip to 6 where a pair's range is that of one",
                label="Drop the ranges, except those of Relu and Relu6",
            )
        ],
    ),
    PassDeclaration(
        lambda: api.Quantize,
        Command("quantize", "Quantize to int8 or 4-bit weights, within an error budget.", is_tuned="always"),
        MenuRow(
            "model.quantize",
            "&Quantize…",
            group=1,
            keywords="int8 int4 calibrate precision smaller budget fp16",
        ),
        parameters=[
            Value(
                "mode",
                "--mode",
                "MODE",
                "static: Q/DQ, from samples; dynamic: for transformers; weights: only smaller",
                choices=("dynamic", "weights", "static"),
                is_required=True,
            ),
            Value("bits", "--bits", "N", "8, or 4; if dynamic, only embeddings get 4", convert=int),
            Value("target", "--target", "T", "the runtime whose rules to follow, such as tensorrt"),
            Names(
                "keep_nodes",
                "--keep-node",
                "PATTERN",
                "these nodes stay in float: a glob on names, or a module",
            ),
            Pairs("pins", "--pin", ("PATTERN", "PRECISION"), "int4, int8, weights or float, for these nodes"),
        ],
        has_page=True,
    ),
    PassDeclaration(
        lambda: api.ConvertOpset,
        _OPSET,
        MenuRow(
            "model.convert_opset", "Convert the &opset…", group=3, keywords="change upgrade downgrade version"
        ),
        Form("Convert the opset", "Convert", preview=previews.describe_changed_nodes),
        [
            Version(
                "version",
                "--version",
                "the opset of the standard operators",
                label="Opset",
                current=lambda model: main_site(model).opset("") or 0,
                known=_known_opsets,
            )
        ],
    ),
    PassDeclaration(
        lambda: api.SetIRVersion,
        _OPSET,
        MenuRow("model.set_ir_version", "Set the IR &version…", group=3),
        Form("Set the IR version", "Set"),
        [
            Version(
                "version",
                "--ir",
                "the IR version",
                label="IR version",
                current=lambda model: model.ir_version,
                known=_known_ir_versions,
            )
        ],
    ),
    PassDeclaration(
        lambda: api.WriteShapes,
        Command("shapes", "Write inferred shapes into the file."),
        MenuRow("model.write_shapes", "&Write inferred shapes", group=2),
    ),
]
