"""The API is a promise. docs/python-api.md states it, and these tests hold the code to that page."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pybatchd

PAGE = (Path(__file__).parents[3] / "docs" / "python-api.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def members(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


def parameters(function, without=()):
    kept = [each for each in inspect.signature(function).parameters.values() if each.name not in without]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in kept]))


def test_the_exported_names_are_these():
    assert pybatchd.__all__ == ["AsyncPool", "Dag", "Error", "Event", "Job", "Pool", "Raw", "Submission"]
    assert all(inspect.isclass(getattr(pybatchd, name)) and f"`{name}" in PAGE for name in pybatchd.__all__)


def test_the_page_gives_every_member_and_signature_and_no_other():
    built = {f"Pool{parameters(pybatchd.Pool)}", f"Dag{parameters(pybatchd.Dag)}"}
    for kind in (
        pybatchd.Pool,
        pybatchd.Dag,
        pybatchd.Submission,
        pybatchd.Job,
        pybatchd.Event,
        pybatchd.Raw,
    ):
        for name in members(kind):
            member = getattr(kind, name)
            built.add(f"{kind.__name__}.{name}{parameters(member, ['self']) if callable(member) else ''}")
    assert built == set(re.findall(r"`((?:Pool|Dag|Submission|Job|Event)[.(][^`]*)`", PAGE))


def test_the_async_client_is_the_blocking_one_without_timeouts():
    assert members(pybatchd.AsyncPool) == members(pybatchd.Pool)
    for name in {"__init__", *members(pybatchd.Pool)} - {"home"}:
        blocking, for_trio = getattr(pybatchd.Pool, name), getattr(pybatchd.AsyncPool, name)
        assert parameters(for_trio) == parameters(blocking, ["timeout"])


def test_the_import_loads_nothing_else_and_the_blocking_client_no_trio():
    script = """if True:
        import sys
        before = set(sys.modules)
        import pybatchd
        assert set(sys.modules) - before == {"pybatchd"}
        pybatchd.Pool
        assert not {"trio", "structlog", "rich"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_run(pool, example):
    subprocess.run(
        [sys.executable, "-W", "error", "-c", example], cwd=pool.work, env=pool.environment, check=True
    )
    assert pool.processes() == []
