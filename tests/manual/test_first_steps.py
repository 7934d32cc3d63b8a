"""A new user types the README and the tutorial word for word, and sees what they show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual.pages import DOCS, README, ROOT, blocks_of

TUTORIAL = DOCS / "tutorial.md"
_NEXT = "--- the next block ---"


def steps_of(page):
    """Each block of commands, with the output that the page shows after it."""
    blocks = blocks_of(page)
    return [
        (block.text, after.text if after and after.language == "text" else "...")
        for block, after in zip(blocks, [*blocks[1:], None], strict=True)
        if block.language == "sh" and "dev.py" not in block.text
    ]


def once_installed(steps):
    return [(re.sub(r".*(pip install|venv).*", "", commands), shown) for commands, shown in steps]


def follow(steps, pool, folder, path):
    """In one shell, as a user with an empty home folder. Returns all that was printed."""
    environment = pool.environment | {
        "HOME": str(pool.work),
        "PATH": path,
        "_PYBATCHD_CONTAINER_RUNTIMES": "",
    }
    script = f"echo {_NEXT}\n".join(commands for commands, _ in steps)
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", f"trap '[ $? = 0 ] || pymaster stop' EXIT\n{script}"],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=False,
    )
    assert result.returncode == 0, result.stdout
    for (commands, shown), printed in zip(steps, result.stdout.split(_NEXT), strict=True):
        pattern = ".*".join(map(re.escape, re.split(r" ?\.\.\. ?", one_line(shown))))
        assert re.fullmatch(pattern, one_line(printed)), f"{commands}\nprinted:\n{printed}"
    assert pool.processes() == []
    return result.stdout


def one_line(text):
    return " ".join(text.split())


def test_the_readme_runs_ten_jobs(pool):
    printed = follow(once_installed(steps_of(README)), pool, pool.work, pool.environment["PATH"])
    assert sorted(map(int, re.findall(r"^hello (\d+)$", printed, re.MULTILINE))) == list(range(1, 11))


def test_the_tutorial_shows_what_happens(pool):
    follow(once_installed(steps_of(TUTORIAL)), pool, pool.work, pool.environment["PATH"])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_both_work_from_a_checkout_with_nothing_installed(pool):
    checkout = pool.folder / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    # pip still finds its settings.
    pool.environment.setdefault("XDG_CONFIG_HOME", str(Path.home() / ".config"))
    bare_python = Path(sys.base_prefix, "bin")
    follow(steps_of(TUTORIAL), pool, checkout, f"{bare_python}{os.pathsep}{os.defpath}")
    follow(steps_of(README), pool, checkout, f"{pool.work / 'pybatchd-venv/bin'}{os.pathsep}{os.defpath}")


def test_ci_runs_the_readmes_two_commands():
    tasks = re.findall(r"^python (packaging/dev.py \w+)", blocks_of(README)[0].text, re.MULTILINE)
    assert len(tasks) == 2
    assert all(f"\npython3 {task}" in (ROOT / ".ci" / "run").read_text(encoding="utf-8") for task in tasks)
