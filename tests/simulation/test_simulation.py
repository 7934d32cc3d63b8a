"""The guarantees hold, the simulation would notice if they did not, and a seed replays exactly."""

import functools
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation import __main__ as command
from simulation.pool import simulate
from simulation.sabotage import SABOTAGES
from simulation.sabotage.shadow import a_new_shadow_does_not_look_for_events_in_the_log

_MOST_TRIES = 300
_FIXED_SEEDS = [range(first, first + 20) for first in range(1, 201, 20)]
_RARE = (
    "bundled",
    "nodes",
    "capped",
    "waited",
    "reruns",
    "returned",
    "recovered",
    "outgrown",
    "rest_began",
    "failure_excused",
    "run_adopted",
    "commit_failed",
)


def run_command(*arguments, **variables):
    return subprocess.run(
        [sys.executable, "-m", "simulation", *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | variables,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )


@functools.cache
def totals_of(seeds):
    totals = Counter()
    for result in map(simulate, seeds):
        assert not result.violation, f"{result.story}\nseed {result.seed} breaks {result.violation}"
        totals.update(result.counts)
    return totals


@pytest.mark.slow
@pytest.mark.parametrize("seeds", _FIXED_SEEDS, ids=str)
def test_no_guarantee_is_broken(seeds):
    # One seed may have none, if a full disk refuses its every submit.
    assert totals_of(seeds)["jobs"] > len(seeds)


@pytest.mark.slow
def test_the_fixed_seeds_take_the_rare_paths():
    totals = sum(map(totals_of, _FIXED_SEEDS), Counter())
    assert [each for each in _RARE if not totals[each]] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "guarantee", "script"), SABOTAGES, ids=[each[0].__name__ for each in SABOTAGES]
)
def test_a_fault_put_into_the_product_is_caught(monkeypatch, sabotage, guarantee, script):
    # With `validate()` on, a core could notice the fault first, and the guarantee's check would go untested.
    run = functools.partial(simulate, script=script, validates=False)
    sabotage(monkeypatch)
    caught = next((each for each in map(run, range(1, _MOST_TRIES)) if each.guarantee == guarantee), None)
    assert caught

    monkeypatch.undo()
    assert not run(caught.seed).violation


def test_seeds_replay_exactly_whatever_the_hash_seed_and_the_number_of_processes():
    first = run_command("--seeds", "1-6", "--messages", PYTHONHASHSEED="1")
    second = run_command("--seeds", "1-6", "--messages", "--jobs", "2", PYTHONHASHSEED="2")

    assert first.returncode == second.returncode == 0
    *story, totals = first.stdout.splitlines()
    assert story == second.stdout.splitlines()[:-1]
    assert totals.startswith("6 seeds, 0 violations: ")


@pytest.mark.slow
def test_a_violation_prints_its_story_and_fails_the_command(monkeypatch, capsys):
    a_new_shadow_does_not_look_for_events_in_the_log(monkeypatch)
    seed = next(each.seed for each in map(simulate, range(1, _MOST_TRIES)) if each.violation)
    monkeypatch.setattr(sys, "argv", ["simulate", "--seeds", str(seed)])

    assert command.main() == 1

    *story, violation, totals = capsys.readouterr().out.splitlines()
    assert any(re.match(r" *\d+\.\d{3}  \S+ +FAULT: ", line) for line in story)
    assert violation.startswith(f"seed {seed} breaks events once: ")
    assert totals.startswith("1 seeds, 1 violations: ")


def test_a_range_that_runs_backwards_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["simulate", "--seeds", "9-1"])

    with pytest.raises(SystemExit, match="2"):
        command.main()

    assert '"9-1" is not a seed or a rising range' in capsys.readouterr().err
