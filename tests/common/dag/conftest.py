from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes main.dag, and other files, into a new working folder, and gives the main file's name."""
    monkeypatch.chdir(tmp_path)

    def write_files(main, others=None):
        for name, text in {"main.dag": main, **(others or {})}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        return "main.dag"

    return write_files
