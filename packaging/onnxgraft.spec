# The standalone app: `pip install ".[app]"` (not editable), then `pyinstaller packaging/onnxgraft.spec`.
# It builds a folder, because a single file would be unpacked again at every start.
import os
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # PyInstaller imports what it collects
here = Path(SPECPATH)
icon = None if sys.platform == "linux" else str(here / "onnxgraft.png")

data_files = collect_data_files("onnxgraft.resources")
data_files += collect_data_files("onnxgraft.model", includes=["*.pyi"])  # the list of public names
# A live target's child process runs this file as a script in the user's own Python.
data_files += collect_data_files("onnxgraft.model", include_py_files=True, includes=["execution/runtimes/child.py"])
for package in ("onnxgraft", "onnx", "PySide6_Essentials", *packages_distributions()["onnxruntime"]):
    data_files += copy_metadata(package)  # for --version and Help > About

analysis = Analysis(
    [str(here / "launch.py")],
    datas=data_files,
    # These packages import their modules by name, which PyInstaller cannot follow.
    hiddenimports=[name for part in ("cli", "gui", "model") for name in collect_submodules(f"onnxgraft.{part}")],
    excludes=["setuptools", "tkinter", "cv2", "onnxruntime_qnn", "openvino", "tract"],
)
program = EXE(
    PYZ(analysis.pure),
    analysis.scripts,
    name="onnxgraft",
    exclude_binaries=True,
    icon=icon,
    # The command line and the workers need standard streams. The console is hidden if Explorer starts the app.
    console=True,
    hide_console="hide-early" if sys.platform == "win32" else None,
)
folder = COLLECT(program, analysis.binaries, analysis.datas, name="onnxgraft")

if sys.platform == "darwin":
    BUNDLE(
        folder,
        name="onnxgraft.app",
        icon=icon,
        version=version("onnxgraft"),
        info_plist={
            "LSBackgroundOnly": False,  # PyInstaller sets it for a console program
            "NSHighResolutionCapable": True,
            "CFBundleDocumentTypes": [
                {
                    "CFBundleTypeName": "ONNX model",
                    "CFBundleTypeExtensions": ["onnx"],
                    "CFBundleTypeRole": "Editor",
                }
            ],
        },
    )
