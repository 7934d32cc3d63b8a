"""The `conda` task: the README's quick start on conda-forge's builds of Python.

They are built against old kernel headers, so they lack some functions that other builds have.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, copy_source

# The oldest supported version, and the newest that conda-forge has released.
_VERSIONS = ("3.11", "3")
_JOBS = 10


def run_conda(versions: list[str]) -> int:
    if not shutil.which("micromamba"):
        sys.exit("This task needs micromamba on the PATH.")
    failures = [version for version in versions or _VERSIONS if not _try_quick_start(version)]
    return int(bool(failures))


def _try_quick_start(version: str) -> bool:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    script = re.findall(r"```sh\n(pip install \.\n.*?)```", readme, re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as name:
        prefix, source = Path(name, "python"), Path(name, "source")
        create = ["micromamba", "create", "-q", "-y", "-p", str(prefix), "-c", "conda-forge"]
        if subprocess.call([*create, f"python={version}", "pip"]):
            return False
        copy_source(source)
        variables = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "PYBATCHD_HOME": f"{name}/pool"}
        result = subprocess.run(
            ["bash", "-ec", f"trap 'pymaster stop --fast >/dev/null' ERR\npython --version\n{script}"],
            cwd=source,
            env={**os.environ, **variables, "PIP_QUIET": "2"},
            stdout=subprocess.PIPE,
            encoding="utf-8",
            check=False,
        )
    print(result.stdout, flush=True)
    has_passed = result.returncode == 0 and len(re.findall(r"^hello\b", result.stdout, re.MULTILINE)) == _JOBS
    if not has_passed:
        print(f"The quick start failed on conda's Python {version}.", file=sys.stderr)
    return has_passed
