"""Loads the cases recorded from HTCondor, from $CONFORMANCE_DIR or ../shared/conformance."""

import json
import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def cases_folder():
    return Path(os.environ.get("CONFORMANCE_DIR") or REPOSITORY.parent / "shared" / "conformance")


def load_cases(language):
    """The cases of "classad", "submit", "config" or "dag". Skips the test or module if they are absent."""
    path = cases_folder() / f"{language}.jsonl"
    if not path.is_file():
        pytest.skip(f"{path} is absent; CONFORMANCE_DIR names the folder of cases", allow_module_level=True)
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def fill_in(data, folder, user=""):
    """A case, or any part of one, with {DIR} and {USER} replaced."""
    if isinstance(data, str):
        return data.replace("{DIR}", str(folder)).replace("{USER}", user)
    if isinstance(data, list):
        return [fill_in(item, folder, user) for item in data]
    if isinstance(data, dict):
        return {key: fill_in(item, folder, user) for key, item in data.items()}
    return data


def write_files(case, folder, user=""):
    """Writes a case's files, byte for byte. A name that ends in / is a folder; #! files are executable."""
    for name, text in case.get("files", {}).items():
        path = Path(folder) / name
        if name.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(fill_in(text, folder, user).encode("utf-8", "surrogateescape"))
        if text.startswith("#!"):
            path.chmod(0o755)
