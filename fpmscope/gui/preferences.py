"""Window settings that persist between runs."""

from pathlib import Path

import platformdirs
from PyQt6.QtCore import QByteArray, QSettings


class Preferences:
    """Values are stored as text, so that a corrupt one does not affect the others."""

    def __init__(
        self, config_directory: Path | None = None, data_directory: Path | None = None
    ) -> None:
        default_directory = platformdirs.user_config_path("fpmscope", appauthor=False)
        self.config_directory = config_directory or default_directory
        self._data_directory = data_directory or platformdirs.user_documents_path() / "fpmscope"
        path = self.config_directory / "window.ini"
        self._settings = QSettings(str(path), QSettings.Format.IniFormat)

    def get_text(self, key: str) -> str:
        value = self._settings.value(key)
        return value if isinstance(value, str) else ""

    def get_flag(self, key: str, default: bool) -> bool:
        return (self.get_text(key) or str(default)) == str(True)

    def get_directory(self, key: str) -> Path:
        """The directory stored under `key`, or the default capture directory."""
        return Path(self.get_text(key) or self._data_directory)

    def get_browse_directory(self, key: str) -> str:
        """A file dialog's initial directory: `get_directory` or its nearest existing parent."""
        directory = self.get_directory(key)
        return str(next((path for path in (directory, *directory.parents) if path.is_dir()), ""))

    def get_layout(self, key: str) -> QByteArray:
        return QByteArray.fromHex(QByteArray(self.get_text(key).encode()))

    def set_value(self, key: str, value: str | bool | Path | QByteArray) -> None:
        text = value.data().hex() if isinstance(value, QByteArray) else str(value)
        self._settings.setValue(key, text)
        self._settings.sync()
