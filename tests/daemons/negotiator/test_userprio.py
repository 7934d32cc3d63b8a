"""pyuserprio against a real negotiator, and the file that holds its accounts."""

import json
import subprocess
import sys
import time

import pytest


def usage_file(pool):
    return pool.home.state_folder / "usage.json"


def store(pool, saved_at, **account):
    document = {"format": 1, "saved_at": saved_at, "accounts": {"ann@lab": account}}
    usage_file(pool).write_text(json.dumps(document), encoding="utf-8")


def values(pool, user, *names):
    return pool.run("pyuserprio", user, "-af", *names).stdout.split()


def test_an_acknowledged_change_outlives_a_kill(pool):
    pool.start_alone("negotiator")
    said = pool.run("pyuserprio", "-setfactor", "ann@lab", "10").stdout
    assert said == "The priority factor of ann@lab was set to 10.000000\n"
    pool.run("pyuserprio", "-setprio", "ann@lab", "7")
    pool.kill("negotiator")
    pool.start_alone("negotiator")

    row = pool.run("pyuserprio", "-allusers", "-priority").stdout.splitlines()[4].split()
    assert (row[0], float(row[1]), row[2:]) == ("ann@lab", pytest.approx(70, abs=0.1), ["7.00", "10.00"])
    pool.run("pyuserprio", "-delete", "ann@lab")
    assert "ann@lab" in pool.run("pyuserprio", "ann@lab", status=1).stderr


def test_usage_fades_while_the_pool_is_down_and_a_reset_keeps_the_priority(pool):
    store(pool, time.time() - 86400, real_priority=8, weighted_seconds=7200)
    pool.start_alone("negotiator")
    assert values(pool, "ann", "round(Priority / 100)", "WeightedAccumulatedUsage") == ["40", "7200.0"]

    pool.run("pyuserprio", "-resetusage", "ann@lab")
    assert values(pool, "ann", "round(Priority / 100)", "WeightedAccumulatedUsage") == ["40", "0.0"]


def test_a_bad_change_is_refused_with_its_reason(pool):
    pool.start_alone("negotiator")
    for arguments, reason in [
        (["-setfactor", "ann", "10"], "user@domain"),
        (["-setfactor", "ann@lab", "0.5"], "must be from 1"),
        (["-setprio", "ann@lab", "nan"], "needs a number"),
        (["-delete", "zed@lab"], "no record of zed@lab"),
    ]:
        assert reason in pool.run("pyuserprio", *arguments, status=1).stderr
    assert not usage_file(pool).exists()


def test_a_change_that_cannot_be_saved_is_not_made(pool):
    (pool.home.state_folder / "usage.json.tmp").mkdir()
    pool.start_alone("negotiator")

    assert "cannot be saved" in pool.run("pyuserprio", "-setfactor", "ann@lab", "10", status=1).stderr
    assert "ann@lab" in pool.run("pyuserprio", "ann@lab", status=1).stderr


def test_quotas_are_listed_for_each_group(pool):
    pool.configure(
        """
        GROUP_NAMES = a, a.b
        GROUP_QUOTA_a = 4
        GROUP_QUOTA_DYNAMIC_a.b = 0.25
        GROUP_ACCEPT_SURPLUS_a.b = true
    """
    )
    pool.start_alone("negotiator")

    rows = [line.split() for line in pool.run("pyuserprio", "-quotas").stdout.splitlines()[5:7]]
    assert rows == [["a", "3.00", "4.00", "no", "4.00", "0"], ["a.b", "1.00", "0.25", "ByQuota", "1.00", "0"]]


@pytest.mark.parametrize(
    "text", ['{"format": 1, "sa', '{"format": 1, "saved_at": 0, "accounts": {"a@b": {"factor": -1}}}']
)
def test_a_damaged_usage_file_is_kept_aside_and_reported(pool, text):
    usage_file(pool).write_text(text, encoding="utf-8")
    pool.start_alone("negotiator")

    (aside,) = pool.home.state_folder.glob("usage.json.damaged-*")
    assert aside.read_text(encoding="utf-8") == text
    assert aside.name in pool.run("pyuserprio").stderr


def test_a_usage_file_of_a_newer_format_is_refused_untouched(pool):
    usage_file(pool).write_text('{"format": 2}', encoding="utf-8")
    command = [sys.executable, "-m", "pybatchd.daemons.negotiator"]
    result = subprocess.run(command, env=pool.environment, capture_output=True, encoding="utf-8", check=False)

    assert result.returncode == 1
    assert "usage.json: this file has format 2" in result.stderr
    assert usage_file(pool).read_text(encoding="utf-8") == '{"format": 2}'
