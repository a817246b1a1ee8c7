"""What the editor remembers between runs."""

from pathlib import Path

from PySide6.QtCore import QSettings

VERSION = 1
_MAX_RECENT = 10


class Settings:
    def __init__(self) -> None:
        self._store = QSettings(
            QSettings.Format.IniFormat, QSettings.Scope.UserScope, "onnxgraft", "settings"
        )

    @property
    def recent(self) -> list[Path]:
        paths = self._store.value("recent", [], list)
        return [Path(path) for path in paths if path] if isinstance(paths, list) else []

    def add_recent(self, path: Path) -> None:
        paths = [path, *(each for each in self.recent if each != path)]
        self._set("recent", [str(each) for each in paths[:_MAX_RECENT]])

    @property
    def theme(self) -> str:
        return str(self._store.value("theme", "system"))

    @theme.setter
    def theme(self, choice: str) -> None:
        self._set("theme", choice)

    def _set(self, key: str, value: object) -> None:
        self._store.setValue("version", VERSION)
        self._store.setValue(key, value)
        self._store.sync()
