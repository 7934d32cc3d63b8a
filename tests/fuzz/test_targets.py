import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from fuzz.samples import seeds
from fuzz.targets import TARGETS

TESTS = Path(__file__).resolve().parent.parent


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=TESTS, capture_output=True, text=True)


def test_every_parser_takes_its_seeds(tmp_path):
    result = python("-m", "fuzz.worker", tmp_path, *TARGETS)
    assert result.returncode == 0, result.stdout[-200:] + result.stderr
    assert len(result.stdout.splitlines()) == sum(len(seeds(name)) for name in TARGETS)


@pytest.mark.parametrize(
    "line",
    [
        "include command : /usr/bin/touch {outside}/made",
        "include command into {outside}/made : /bin/true",
        "include : ../outside/secret",
        "queue from /usr/bin/touch {outside}/made |",
        "queue from {outside}/secret",
        "queue matching ../outside/*",
    ],
)
def test_a_fuzzed_file_reaches_nothing_outside_its_folder(tmp_path, line):
    scratch, outside = tmp_path / "scratch", tmp_path / "outside"
    for folder in (scratch, outside):
        folder.mkdir()
    (outside / "secret").write_text("arguments = secret\n", encoding="utf-8")
    program = """
        import sys
        from fuzz import confinement, targets
        confined = confinement.Confinement(sys.argv[1])
        targets.prepare()
        with confined.applied():
            try:
                text = "executable = run.sh\\n" + sys.argv[2]
                print(targets.read_submit(text, "job.sub", targets.submit_context()).jobs, "jobs")
            except targets.UserError as error:
                print(error)
    """
    result = python("-c", textwrap.dedent(program), scratch, line.format(outside=outside))
    assert any(sign in result.stdout for sign in ("may not run", "Outside the scratch", "Nothing matches")), (
        result
    )
    assert [path.name for path in outside.iterdir()] == ["secret"]


def test_generated_expressions_have_the_values_that_htcondor_gives():
    pytest.importorskip("htcondor2")
    from fuzz.comparison import differences

    outcomes = list(itertools.islice(differences(seed=1), 1000))
    assert [account for _, account in outcomes if account] == []
    assert sum(bool(rule) for rule, _ in outcomes) < 100
