# The standalone app: `pip install ".[app]"` (not editable), then `pyinstaller packaging/onnxgraft.spec`.
# A folder rather than one file, which would be unpacked again at every start.
import sys
from importlib.metadata import version
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

here = Path(SPECPATH)
icon = None if sys.platform == "linux" else str(here / "onnxgraft.png")

analysis = Analysis(
    [str(here / "launch.py")],
    # The metadata is for --version and Help > About.
    datas=collect_data_files("onnxgraft.resources") + copy_metadata("onnxgraft", recursive=True),
    # Children and these packages import modules by name.
    hiddenimports=collect_submodules("onnxgraft.model") + collect_submodules("onnx_shape_inference"),
    excludes=["PIL", "setuptools", "tkinter"],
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
