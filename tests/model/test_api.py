import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnxgraft.model as api
from onnxgraft import resources

# Released names and arguments are kept for good. Add to this table; never change or remove a row.
PUBLIC = {
    "load": "path",
    "save": "model path * external_data",
    "Rename": "* values nodes scope",
    "Delete": "nodes * reconnect with_weights scope",
    "Sort": "* last scope",
    "Expose": "values * names types scope",
    "ArrangeOutputs": "names * scope",
    "Repair": "* kind subject scope",
    "Builder": "model purpose about * scope",
    "check": "model",
    "interface_changes": "model",
    "Problem": None,
    "InterfaceChange": None,
    "Extract": "* inputs outputs keep_state names types scope",
    "ExtractFunction": "name * inputs outputs nodes scope",
    "InlineFunctions": "* functions calls scope",
    "InlineOperators": "* operators nodes scope",
    "InlineBranch": "node branch * scope",
    "Insert": "guest * feeds replaces prefix scope",
    "Recipe": "steps",
    "load_recipe": "path",
    "save_recipe": "edits path",
    "from_proto": "proto folder",
    "to_proto": "model",
    "NodeRef": "op_type output name position",
    "Scope": "function steps",
    "Step": "node attribute repeat",
    "FunctionRef": "domain name overload repeat",
    "Edit": None,
    "Model": None,
    "OnnxgraftError": None,
    "EditError": None,
    "FileError": None,
}


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    named = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    return " ".join(
        [each.name for each in parameters if each.name not in named] + ["*"] * bool(named) + named
    )


def test_the_public_names_and_their_arguments():
    assert sorted(api.__all__) == sorted(PUBLIC)
    assert {name: spelled and arguments(getattr(api, name)) for name, spelled in PUBLIC.items()} == PUBLIC


def test_opening_and_saving_import_nothing_heavy(tmp_path):
    code = f"""import sys, onnxgraft.model as m
m.save(m.Rename(values=dict(scores='s')).apply(m.load({str(resources.EXAMPLE)!r})), 'out.onnx')
print(sorted({{'PySide6', 'onnx', 'numpy', 'networkx'}} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[]\n"


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(resources.EXAMPLE, "model.onnx")
    examples = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.S
    )
    exec("\n".join(examples), {})
    assert api.load("edited.onnx").graph.output_names == ("probabilities",)
