"""The API in a real Jupyter kernel."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# This runs each cell, and prints what a notebook would show for it.
NOTEBOOK = """
import json, sys
from jupyter_client.manager import start_new_kernel

manager, kernel = start_new_kernel()
try:
    for cell in json.load(sys.stdin):
        shown = []
        def note(message):
            content = message["content"]
            shown.append(content.get("data") or content.get("text") or content.get("traceback"))
        kernel.execute_interactive(cell, output_hook=note, timeout=90)
        print(json.dumps(list(filter(None, shown))))
finally:
    manager.shutdown_kernel(now=True)
"""
CELLS = [
    """
import asyncio, time, pybatchd
from IPython.display import display
pool = pybatchd.AsyncPool()
jobs = await pool.submit(shell="exit 3", count=2, hold=True, batch_name="<i>sweep")
jobs
    """,
    """
await pool.act("release", jobs)
print([job.exit_code for job in await pool.wait(jobs)])
await asyncio.sleep(2)
    """,
    """
def slowly(n):
    time.sleep(1.5)
    return n * n
with pool.executor() as executor:
    squares = list(executor.map(slowly, range(3)))
time.sleep(2)
print(squares)
    """,
]


def test_a_notebook_awaits_the_pool_runs_its_functions_and_shows_progress(running, tmp_path, monkeypatch):
    install = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path / "jupyter", "ipykernel"], check=True)
    monkeypatch.setitem(running.environment, "PYTHONPATH", str(tmp_path / "jupyter"))
    monkeypatch.setitem(running.environment, "HOME", str(tmp_path))
    printed = running.run(sys.executable, "-c", NOTEBOOK, stdin=json.dumps(CELLS), timeout_s=150).stdout
    submitted, awaited, mapped = map(json.loads, printed.splitlines())

    def bars(shown):
        return [each["text/plain"] for each in shown if isinstance(each, dict)]

    assert bars(submitted)[0].startswith("<i>sweep: 0 of 2 done, 2 held")
    assert '<b>&lt;i&gt;sweep</b> <progress value="0" max="2">' in submitted[0]["text/html"]
    assert "[3, 3]" in str(awaited) and bars(awaited)[-1] == "<i>sweep: 2 of 2 done, 2 failed"
    assert "[0, 1, 4]" in str(mapped) and bars(mapped)[-1].endswith(": 3 of 3 done")
