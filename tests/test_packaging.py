"""What a wheel would leave out. packaging/check_install.sh tries a real one."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
FILES = {
    path
    for folder in SETUP["package-dir"].values()
    for path in (ROOT / folder).rglob("[!.]*")
    if path.is_file() and "__pycache__" not in path.parts
}


def test_every_folder_of_code_is_a_listed_package():
    folders = {path.parent for path in FILES if path.suffix == ".py"}
    assert {".".join(("onnxgraft", *each.relative_to(ROOT).parts)) for each in folders} == set(
        SETUP["packages"]
    )
    assert [each for each in folders if not (each / "__init__.py").exists()] == []


def test_every_other_file_is_listed_as_data():
    listed = {
        path
        for package, patterns in SETUP["package-data"].items()
        for pattern in patterns
        for path in (ROOT / SETUP["package-dir"][package]).glob(pattern)
    }
    assert {path for path in FILES if path.suffix != ".py"} == listed
