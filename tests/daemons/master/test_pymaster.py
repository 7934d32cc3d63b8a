"""Starting, watching and stopping real daemons. A pool has one daemon where that is enough."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from pybatchd.common.base.errors import Location
from pybatchd.common.pool.control.master_status import reports_of
from pybatchd.common.pool.control.processes import output_file
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.master.reports import MAX_OUTPUT_BYTES
from pybatchd.daemons.runtime.accepted_config import accepted_config
from support.waiting import wait_until

SMALL = "DAEMON_LIST = MASTER, COLLECTOR\n"


def wait_for_restart(pool, name, restarts):
    def is_back():
        row = pool.daemons().get(name)
        return row and (row["restarts"], row["state"]) == (restarts, "running") and row

    return wait_until(is_back, f"the {name} to be back")


def test_with_no_pool_status_says_how_to_start_one_and_stop_does_no_harm(pool):
    result = pool.run("pymaster", "status", "--json", status=1)
    assert json.loads(result.stdout) == []
    assert "pymaster start" in result.stderr
    assert "pymaster start" in pool.run("pyreconfig", status=1).stderr
    assert "No pool is running" in pool.run("pymaster", "stop").stdout


@pytest.mark.parametrize("words", ["", "begin", "start --fast", "stop --fast --peaceful", "stop now"])
def test_a_wrong_command_line_does_nothing(pool, words):
    assert "pymaster: " in pool.run("pymaster", *words.split(), status=1).stderr
    assert pool.processes() == []


def test_simultaneous_starts_make_one_detached_pool_whatever_lies_in_the_users_folder(pool):
    pool.configure(SMALL)
    for module in ("trio", "json", "pybatchd"):
        pool.write(f"{module}.py", "raise SystemExit('the wrong module')")
    with ThreadPoolExecutor() as threads:
        answers = sorted(threads.map(lambda _: pool.run("pymaster", "start").stdout, range(3)))
    assert ["already running" in answer for answer in answers] == [False, True, True]

    pids = {row["pid"] for row in pool.daemons().values()}
    assert {process.pid for process in pool.processes()} == pids
    for pid in pids:
        assert (os.getsid(pid), psutil.Process(pid).cwd()) == (pid, str(pool.home.path))
    master = psutil.Process(pool.home.pid("master"))
    assert psutil.CONN_LISTEN not in {connection.status for connection in master.net_connections()}


@pytest.mark.parametrize(
    "mistake", ["NOT_RESPONDING_TIMEOUT = soon", "DAEMON_REPORT_HOOK = 'open", "SLOT_TYPE_1 = cpus=lots"]
)
def test_a_bad_config_starts_nothing(pool, mistake):
    pool.configure(f"NUM_SLOTS_TYPE_1 = 1\n{mistake}")
    assert "50-test.conf:2" in pool.run("pymaster", "start", status=1).stderr
    assert pool.processes() == []


def test_a_dead_daemon_is_restarted_and_its_report_reaches_the_hook(pool):
    hook = pool.write("my hook", '#!/bin/sh\necho "$1 $2 $(head -1 "$3")" >> "$(dirname "$0")/heard"\n')
    pool.start(SMALL + f'MAX_DAEMON_REPORTS = 2\nDAEMON_REPORT_HOOK = "{hook}" alas')
    for restarts in (1, 2, 3):
        pid = pool.kill("collector")
        row = wait_for_restart(pool, "collector", restarts)
    report = Path(row["report"]).read_text(encoding="utf-8")
    assert f"The collector (pid {pid}) was killed by signal 9" in report
    assert '"event": "started"' in report
    assert row["report"] in pool.run("pymaster", "status").stdout
    assert len(reports_of(pool.home, "collector")) == 2
    wait_until(lambda: f"alas collector The collector (pid {pid})" in pool.read("heard"), "the hook")


def test_a_hung_daemon_is_replaced_and_its_stack_is_kept(pool):
    pool.start(SMALL + "NOT_RESPONDING_TIMEOUT = 1")
    with pool.paused("collector"):
        (report,) = wait_until(lambda: reports_of(pool.home, "collector"), "a report")
    assert "did not answer for 1 s" in report.read_text(encoding="utf-8")
    assert "most recent call first" in report.read_text(encoding="utf-8")
    wait_for_restart(pool, "collector", 1)


def test_a_daemons_error_output_stays_bounded(pool):
    pool.start(SMALL + "NOT_RESPONDING_TIMEOUT = 4")
    output = output_file(pool.home, "collector")
    output.write_bytes(b"x" * (MAX_OUTPUT_BYTES + 1))
    wait_until(lambda: output.stat().st_size == 0, "the file to be trimmed")


def test_a_new_master_adopts_and_supervises_the_daemons_that_it_finds(pool):
    pool.start(SMALL)
    collector = pool.home.pid("collector")
    pool.kill("master")
    wait_until(lambda: list(pool.daemons()) == ["collector"], "the master to be gone")
    assert "pymaster start" in pool.run("pyreconfig", status=1).stderr
    pool.start()
    assert pool.kill("collector") == collector
    wait_for_restart(pool, "collector", 1)


@pytest.mark.parametrize(
    ("daemon", "number"),
    [("master", signal.SIGKILL), ("master", signal.SIGSTOP), ("collector", signal.SIGSTOP)],
)
def test_stop_leaves_nothing_though_a_daemon_is_dead_or_hung(pool, daemon, number):
    pool.start(SMALL + ("NOT_RESPONDING_TIMEOUT = 1" if daemon == "collector" else ""))
    os.kill(pool.home.pid(daemon), number)
    pool.run("pymaster", "stop")
    assert pool.processes() == []


def test_terminating_the_master_stops_the_pool(pool):
    pool.start(SMALL)
    os.kill(pool.home.pid("master"), signal.SIGTERM)
    wait_until(lambda: not pool.processes(), "the pool to stop")


def test_a_pool_whose_folder_is_deleted_stops_by_itself(pool):
    pool.start(SMALL + "NOT_RESPONDING_TIMEOUT = 4")
    shutil.rmtree(pool.home.run_folder)
    wait_until(lambda: not pool.processes(), "the pool to stop")


def test_a_bad_config_is_refused_whole_and_never_reaches_a_daemon(pool):
    pool.start(SMALL + "MAX_NUM_DEFAULT_LOG = 3")
    before = pool.daemons()
    pool.configure(SMALL + "MAX_NUM_DEFAULT_LOG = 4\nNOT_RESPONDING_TIMEOUT = soon")
    for command in (["pyreconfig"], ["pymaster", "restart"]):
        assert "50-test.conf:3" in pool.run(*command, status=1).stderr
    assert pool.daemons() == before

    pool.kill("collector")
    wait_for_restart(pool, "collector", 1)
    _, config = accepted_config(pool.home, Role.COLLECTOR)
    assert config.integer("MAX_NUM_DEFAULT_LOG") == 3
    assert config.location("MAX_NUM_DEFAULT_LOG") == Location(
        str(pool.home.config_folder / "50-test.conf"), 2
    )


def test_each_daemon_gets_its_own_view_of_the_accepted_config(pool):
    pool.write("more", "Included = $ENV(COLOUR) costs $(DOLLAR)(five) and $$(Memory)\n")
    pool.environment.update(COLOUR="red", _CONDOR_MAX_NUM_DEFAULT_LOG="7")
    pool.start(SMALL + f"include : {pool.work}/more\nMAX_DEFAULT_LOG = 5000\nSTARTD.MAX_DEFAULT_LOG = 6000")
    del pool.environment["_CONDOR_MAX_NUM_DEFAULT_LOG"]
    pool.run("pyreconfig")
    (pool.work / "more").unlink()

    startd, schedd = (accepted_config(pool.home, role)[1] for role in (Role.STARTD, Role.SCHEDD))
    assert (startd.integer("MAX_DEFAULT_LOG"), schedd.integer("MAX_DEFAULT_LOG")) == (6000, 5000)
    assert schedd.text("Included") == "red costs $(five) and $$(Memory)"
    assert schedd.integer("MAX_NUM_DEFAULT_LOG") == 7


def test_pyreconfig_returns_once_the_daemon_list_has_taken_effect(pool):
    pool.start(SMALL)
    collector = pool.home.pid("collector")
    pool.configure("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR")
    pool.run("pyreconfig")
    assert set(pool.daemons()) == {"master", "collector", "negotiator"}
    assert pool.home.pid("collector") == collector
    assert "reconfigured" in [line["event"] for line in pool.log("collector")]

    pool.configure(SMALL)
    pool.run("pyreconfig")
    assert set(pool.daemons()) == {"master", "collector"}
