"""Each scenario ends the same way on a live HTCondor and on our pool, but for the declared differences."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from . import pools
from .comparing import unexplained
from .differences import DIFFERENCES
from .facts import facts_of
from .recording import SCENARIOS

PAGE = pools.TESTS.parent / "docs/coming-from-htcondor.md"


def needs_htcondor(test):
    return pytest.mark.slow(pytest.mark.optional(pytest.mark.timeout(pools.LIMIT_S + 120)(test)))


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """HTCondor's and ours."""
    wrapper = pools.htcondor_wrapper()
    if wrapper is None:
        pytest.skip("set HTCONDOR_POOL_COMMAND to a command that runs its arguments beside a fresh HTCondor")
    folder = tmp_path_factory.mktemp("beside")
    with ThreadPoolExecutor(1) as executor:
        theirs = executor.submit(pools.record_htcondor, wrapper, folder / "htcondor")
        ours = pools.record_pybatchd(folder / "pybatchd")
        return theirs.result(), ours


@needs_htcondor
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_ends_as_it_does_on_htcondor(recordings, scenario):
    theirs, ours = (recording[scenario] for recording in recordings)
    assert not theirs["failure"], f"on HTCondor: {theirs['failure']}"
    assert not ours["failure"], f"on our pool: {ours['failure']}"

    found = unexplained(scenario, facts_of(theirs), facts_of(ours))

    assert not found, "\n".join(
        f"{name}\n  HTCondor: {a!r}\n  ours:     {b!r}" for name, (a, b) in found.items()
    )


@needs_htcondor
def test_every_declared_difference_still_shows(recordings):
    facts = {name: [facts_of(recording[name]) for recording in recordings] for name in SCENARIOS}

    def count_with(differences):
        return sum(len(unexplained(name, *pair, differences)) for name, pair in facts.items())

    with_all = count_with(DIFFERENCES)
    assert [case for case in DIFFERENCES if count_with(DIFFERENCES | {case: []}) == with_all] == []


def test_the_docs_list_exactly_the_declared_differences():
    section = PAGE.read_text("utf-8").partition("## What differs on purpose")[2].partition("\n#")[0]
    _heading, *cases = re.findall(r"^\| (.+?) \|", section, re.MULTILINE)

    assert cases == list(DIFFERENCES)


def test_a_declaration_frees_only_its_own_part_of_a_fact():
    theirs = {"job.0 event 004": "Job was evicted.\nGPUs : N", "job.0 final ExitCode": "0", "file out": ""}
    ours = {"job.0 event 004": "Job was evicted.\nReason: lunch", "job.0 final ExitCode": "0", "file out": ""}
    assert unexplained("vacate", theirs, ours) == {}

    ours = {"job.0 event 004": "Job was held.\nReason: lunch", "job.0 final ExitCode": "1"}
    assert list(unexplained("vacate", theirs, ours)) == list(theirs)
