"""Plays every scenario on the pool that it runs beside, and writes down what happened.

Usage: python -m tests.htcondor.recording PREFIX FOLDER [SCENARIO...]
"""

import inspect
import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .scenarios import commands, dags, jobs, policies, transfer
from .user import User

RESULT = "recording.json"


def _scenarios_of(*modules):
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


# These list the whole pool, so each has it to itself.
ALONE = _scenarios_of(commands)
SCENARIOS = ALONE | _scenarios_of(dags, policies, jobs, transfer)


def record(prefix, folder, names):
    users = {name: User(prefix, folder / name) for name in names}
    clerk = User(prefix, folder)
    failures = {name: _play(name, users[name]) for name in names if name in ALONE}
    together = [name for name in names if name not in ALONE]
    with ThreadPoolExecutor(len(names)) as executor:
        failures |= zip(together, executor.map(lambda name: _play(name, users[name]), together), strict=True)
    if any(failures.values()):
        clerk.call("rm", "-all")
    clerk.wait_for_output("", "q", "-af", "ClusterId")
    history = json.loads(clerk.call("history", "-json").stdout or "[]")
    return {name: _report(user, history) | {"failure": failures[name]} for name, user in users.items()}


def _play(name, user):
    user.folder.mkdir()
    try:
        SCENARIOS[name](user)
        for cluster in user.names:
            user.wait_for_end(f"{cluster}.0")
    except Exception:
        return traceback.format_exc()
    return None


def _report(user, history):
    files = {}
    for path in sorted(user.folder.rglob("*")):
        name = path.relative_to(user.folder).as_posix()
        if path.is_file() and user.read(name) != user.written.get(name):
            files[name] = user.read(name)
        elif path.is_dir() and not any(path.iterdir()):
            files[f"{name}/"] = ""
    return {
        "folder": str(user.folder),
        "owner": history[0]["Owner"],
        "names": user.names,
        "commands": user.commands,
        "snapshots": [(moment, json.loads(text)[0]) for moment, text in user.snapshots],
        "history": [ad for ad in history if Path(ad["Iwd"]).is_relative_to(user.folder)],
        "files": files,
    }


if __name__ == "__main__":
    prefix, folder, *names = sys.argv[1:]
    Path(folder, RESULT).write_text(json.dumps(record(prefix, Path(folder), names or SCENARIOS)), "utf-8")
