"""What a released version stored opens, whole, in this one. The fixtures are never written again."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from pybatchd.common.classad import Expr
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.wire.messages.queue import WatchChildren
from pybatchd.common.wire.messages.runs import Outcome, RunEnded, RunsHere
from pybatchd.common.wire.messages.shadowing import AppendLog
from pybatchd.common.wire.schema import Role
from pybatchd.daemons.negotiator.usage_file import load_usage
from support.events import events_by_job
from support.jobs import submit_gated, wait_for_runs
from support.pool import Pool
from support.schedd import ModelSchedd

FORMAT_1 = Path(__file__).parent / "format-1"


def statuses(jobs):
    return {f"{job['ClusterId']}.{job['ProcId']}": JobStatus(job["JobStatus"]).name for job in jobs}


def test_a_queue_of_format_1_opens_with_its_jobs_history_runs_events_keys_and_orders(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state" / "queue.sqlite")) as store:
        store.executescript((FORMAT_1 / "queue.sql").read_text(encoding="utf-8"))
    schedd = ModelSchedd(tmp_path)
    schedd.step()

    assert statuses(schedd.jobs()) == {
        "2.0": "RUNNING",
        "3.0": "HELD",
        "4.0": "IDLE",
        "6.0": "RUNNING",
        "6.1": "IDLE",
    }
    history = schedd.jobs(history=True)
    assert statuses(history) == {"1.0": "COMPLETED", "5.0": "COMPLETED", "7.0": "REMOVED", "7.1": "REMOVED"}
    assert (history[-1]["ExitCode"], history[-1]["Note"]) == (7, "caf\udce9")
    assert schedd.jobs()[-1]["PeriodicRemove"] == Expr("Archived =?= true")
    assert (schedd.submit(key="node").clusters[0].id, schedd.submit().clusters[0].id) == (5, 9)
    (child,) = schedd.ask(schedd.connect(Role.DAGMAN, account="alice"), WatchChildren(4)).children
    assert (child.key, child.exit_code) == ("node", 0)

    run = "submit-adc8f4ac#3.0#1"
    schedd.tell(
        schedd.connect(Role.STARTD, "c"), RunsHere([run]), RunEnded(run, Outcome.STOPPED, schedd.time)
    )
    schedd.connect(Role.SHADOW, dialled="shadow")
    events = events_by_job("".join(each.text for each in schedd.sent(AppendLog)))
    assert events == {"1.0": [0, 1, 5], "3.0": [0, 1, 4, 12]}


def test_usage_of_format_1_opens(tmp_path):
    (tmp_path / "usage.json").write_bytes((FORMAT_1 / "usage.json").read_bytes())

    stored, warnings = load_usage(tmp_path / "usage.json", 1_800_000_000)

    account = stored.accounts["alice@lab"]
    assert (account.real_priority, account.factor, warnings) == (3.0, 250.0, [])


def test_a_backup_of_a_busy_pool_restores_in_another_folder(pool):
    pool.start("NUM_CPUS = 2")
    pool.run("pyuserprio", "-setfactor", "ann@lab", "250")
    submit_gated(pool, "arguments = 7")
    wait_for_runs(pool)
    pool.submit("executable = /bin/true\nqueue 500")

    pool.run("pymaster", "backup", "pool.tar")

    assert "exists already" in pool.run("pymaster", "backup", "pool.tar", status=1).stderr
    pool.run("pymaster", "stop", "--fast")
    pool.write("go", "")
    restored = Pool(pool.folder / "restored")
    with tarfile.open(pool.work / "pool.tar") as archive:
        archive.extraction_filter = lambda entry, _: entry
        archive.extractall(restored.home.path)
    try:
        restored.start().wait_for_empty_queue()
        assert sorted(job["ExitCode"] for job in restored.history()) == [0] * 500 + [7]
        assert restored.run("pyconfig_val", "NUM_CPUS").stdout == "2\n"
        assert "250" in restored.run("pyuserprio", "-allusers").stdout
    finally:
        restored.close()
