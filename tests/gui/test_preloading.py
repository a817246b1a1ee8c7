from importlib import import_module

from onnxgraft.gui import preloading
from support.driver import wait_until


def test_what_is_needed_next_is_imported_once_a_model_is_open(user, example, monkeypatch):
    imported = []
    monkeypatch.setattr(
        preloading, "import_module", lambda name: imported.append(import_module(name).__name__)
    )
    preloader = preloading.Preloader(user.window.workspace)
    assert not imported
    user.open(example).settle(analysis=True)
    wait_until(lambda: not preloader.importing.is_busy)
    assert set(imported) == {*preloading.FOR_SELECTING, *preloading.FOR_DIALOGS}
