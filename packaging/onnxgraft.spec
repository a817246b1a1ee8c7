# The standalone app: `pip install ".[app]"` (not editable), then `pyinstaller packaging/onnxgraft.spec`.
# A folder rather than one file, which would be unpacked again at every start.
import os
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # PyInstaller imports what it collects
here = Path(SPECPATH)
icon = None if sys.platform == "linux" else str(here / "onnxgraft.png")
described = ["onnxgraft", "onnx", "PySide6_Essentials", *packages_distributions()["onnxruntime"]]

analysis = Analysis(
    [str(here / "launch.py")],
    # The metadata is for --version and Help > About.
    datas=collect_data_files("onnxgraft.resources") + [entry for name in described for entry in copy_metadata(name)],
    # Children and these packages import modules by name.
    hiddenimports=collect_submodules("onnxgraft.model") + collect_submodules("onnx_shape_inference"),
    excludes=["setuptools", "tkinter"],
)
program = EXE(
    PYZ(analysis.pure),
    analysis.scripts,
    name="onnxgraft",
    exclude_binaries=True,
    icon=icon,
    # The command line and the children need standard streams. From Explorer, the console is hidden.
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
            "LSBackgroundOnly": False,  # which a console program would get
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
