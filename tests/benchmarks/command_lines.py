"""A use of every command that takes a model, written to fit any of the generated models."""

import json
from functools import cached_property

import numpy as np
import onnx
from onnx import TensorProto, helper

_ACTIVATIONS = "Relu", "Tanh", "Mul"
_SAMPLES = 4

# A word in braces is an attribute of `Subject`. A test fails if a command is missing here.
COMMAND_LINES = (
    "info {model}",
    "check {model}",
    "check {model} --target tensorrt",
    "check {model} --target onnxruntime",
    "render {model} -o {folder}/out.svg",
    "render {model} --flat -o {folder}/out.json",
    "save {model} --external-data -o {out}",
    "save {model} -o {folder}/out.onnxtxt",
    "save {text} -o {out}",
    "rename {model} --pattern $ _ -o {out}",
    "delete {model} --node {value} --reconnect --with-weights -o {out}",
    "repair {reversed} -o {out}",
    "sort {reversed} -o {out}",
    "expose {model} --value {value} -o {out}",
    "inputs {extended} --remove unused -o {out}",
    "outputs {extended} --keep {output} -o {out}",
    "extract {model} --output {value} -o {out}",
    "extract {model} --as-function Part -o {out}",
    "inline {calling} -o {out}",
    "insert {model} {renamed} --prefix guest/ -o {out}",
    "split {model} --parts 4 -o {folder}/stages",
    "set-input {model} --batch N -o {out}",
    "preprocess {extended} --input picture -o {out}",
    "postprocess {model} --output {output} --softmax -o {out}",
    "optimize {model} -o {out}",
    "clean {model} --fold -o {out}",
    "float16 {model} -o {out}",
    "float32 {half} -o {out}",
    "quantize {model} --mode dynamic --force -o {out}",
    "quantize {model} --mode static --samples {samples} --force -o {out}",
    "dequantize {quantized} -o {out}",
    "opset {model} --version 21 -o {out}",
    "shapes {model} -o {out}",
    "run {model}",
    "run {model} --profile",
    "run {model} --find-nan",
    "verify {model} {half}",
    "verify {model} {faulty}",
    "verify {model} {half} --layers",
    "reduce {extended} --target opencv -o {out}",
    "legalize {model} --target nnapi -o {out}",
    "diff {model} {half}",
    "diff {model} {renamed} --names",
    "replace {model} --find {pattern} --as-function Found -o {out}",
    "apply {recipe} {model} -o {out}",
)


class Subject:
    """A model, and the files that the command lines need besides. Each is made when it is first asked for.

    `run` runs onnxgraft on a list of words.
    """

    def __init__(self, model, run):
        self.model, self.folder, self._run = model, model.parent, run
        self.out = self.folder / "out.onnx"
        proto = self._load()
        nodes = proto.graph.node
        self.output = proto.graph.output[0].name
        self.value = next(node.output[0] for node in nodes[len(nodes) // 2 - 1 :] if _keeps_shape(node))
        graphs = (proto.graph, *proto.functions)
        self._activation = next(
            node for graph in graphs for node in graph.node if node.op_type in _ACTIVATIONS
        )

    def __getitem__(self, name):
        return getattr(self, name)

    def spell(self, line):
        """Return the words of a command line for this model."""
        return [word.format_map(self) for word in line.split()]

    def _load(self):
        return onnx.load(self.model, load_external_data=False)

    def _save(self, proto, name):
        (self.folder / name).write_bytes(proto.SerializeToString())
        return self.folder / name

    def _derive(self, line, name):
        self._run([*self.spell(line), "-o", str(self.folder / name)])
        return self.folder / name

    @cached_property
    def text(self):
        return self._derive("save {model} --embed", "text.onnxtxt")

    @cached_property
    def half(self):
        return self._derive("float16 {model}", "half.onnx")

    @cached_property
    def quantized(self):
        return self._derive("quantize {model} --mode weights --force", "quantized.onnx")

    @cached_property
    def renamed(self):
        return self._derive("rename {model} --pattern $ _", "renamed.onnx")

    @cached_property
    def calling(self):
        if self._load().functions:
            return self.model
        return self._derive("replace {model} --find {pattern} --as-function Found", "calling.onnx")

    @cached_property
    def reversed(self):
        proto = self._load()
        proto.graph.node.reverse()
        return self._save(proto, "reversed.onnx")

    @cached_property
    def faulty(self):
        """The model with the cosine of its first output, and of the value in its middle."""
        proto, nodes = self._load(), []
        for node in proto.graph.node:
            nodes.append(node)
            if (name := node.output[0]) in (self.value, self.output):
                node.output[0] = f"{name}_right"
                nodes.append(helper.make_node("Cos", node.output[:1], [name]))
        proto.graph.ClearField("node")
        proto.graph.node.extend(nodes)
        return self._save(proto, "faulty.onnx")

    @cached_property
    def extended(self):
        """The model with an unused input, and a picture that goes to an operator which OpenCV lacks."""
        proto = self._load()
        proto.graph.input.extend(_declare(name, [1, 3, 8, 8]) for name in ("picture", "unused"))
        proto.graph.node.append(helper.make_node("Det", ["picture"], ["determinants"]))
        proto.graph.output.append(_declare("determinants", [1, 3]))
        return self._save(proto, "extended.onnx")

    @cached_property
    def samples(self):
        folder, rng = self.folder / "samples", np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        shapes = {
            info.name: [dim.dim_value or 1 for dim in info.type.tensor_type.shape.dim]
            for info in self._load().graph.input
        }
        for number in range(_SAMPLES):
            feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
            np.savez(folder / f"{number}.npz", **feeds)
        return folder

    @cached_property
    def pattern(self):
        inputs = ["a", "b"][: len(self._activation.input)]
        node = helper.make_node(self._activation.op_type, inputs, ["c"])
        graph = helper.make_graph([node], "pattern", list(map(_declare, inputs)), [_declare("c")])
        opsets = self._load().opset_import[:1]
        return self._save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "pattern.onnx")

    @cached_property
    def recipe(self):
        steps = [
            {"$type": "Rename", "values": {self.value: "middle"}},
            {"$type": "AddNode", "operator": "Neg", "inputs": ["middle"], "splice": True},
            {"$type": "Expose", "values": ["middle"]},
        ]
        path = self.folder / "recipe.json"
        path.write_text(json.dumps({"onnxgraft_recipe": 1, "steps": steps}))
        return path


def _keeps_shape(node):
    return node.op_type in _ACTIVATIONS or bool(node.domain)


def _declare(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
