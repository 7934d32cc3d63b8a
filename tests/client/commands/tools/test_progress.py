import subprocess
import sys

import pytest

from pybatchd.terminal.progress import Bar, pace
from support.terminal import Terminal

GATED = "shell = until [ -e go$(Process) ]; do sleep 0.05; done\n"
RATE_AND_TIME = r"[\d.]+/(s|min), \d:\d\d:\d\d left"


def test_rate_and_time_left_come_from_what_was_seen():
    assert pace(Bar("", 30, 100), 10, done_before=10) == "2.0/s, 0:00:35 left"
    assert pace(Bar("", 1, 4), 7200, done_before=0) == "0.5/h, 6:00:00 left"
    assert pace(Bar("", 2**21, 2**23, is_bytes=True), 1, done_before=0) == "2.0 MiB/s, 0:00:03 left"
    assert pace(Bar("", 10, 100), 10, done_before=10) == ""


def test_batches_and_dags_have_bars_until_they_end(running):
    running.submit(f"{GATED}batch_name = [bold]sweep\nqueue 2")
    running.write("flow.dag", "JOB a {\nshell = true\n}\nJOB b {\nshell = true\nhold = true\n}")
    running.run("pysubmit_dag", "flow.dag")
    with Terminal(running, "pywatch_q", "-interval", "0.1") as terminal:
        terminal.wait_for(r"\[bold\]sweep .* 0/2.*\n  2 running")
        terminal.wait_for(r"flow.dag\+\d+ .*━.* 1/2.*\n  1 held: .*hold")
        running.write("go0", "")
        terminal.wait_for(rf"sweep .*━.* 1/2 +{RATE_AND_TIME}")
        running.write("go1", "")
        running.run("pyrelease", "-all")
        assert terminal.exit_status() == 0
        assert terminal.wait_for(r"sweep .* 2/2.*\n  succeeded.*\nflow.dag.* 2/2.*\n  succeeded\s*$")
        assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l"), "the cursor is hidden"


def test_piped_output_is_plain_and_the_status_tells_failure(running):
    batch = running.submit("shell = exit $(Process)\nbatch_name = pair\nhold = true\nqueue 2")
    running.submit("shell = true\nbatch_name = pair\nhold = true\nleave_in_queue = JobStatus == 4\nqueue")
    running.submit("shell = true\nhold = true\nqueue")
    command = ["pywatch_q", "-batch-name", "pair", "-interval", "0.1"]
    with subprocess.Popen(command, env=running.environment, stdout=subprocess.PIPE, text=True) as watch:
        assert watch.stdout.readline() == "pair: 0 of 3 done, 3 held\n"
        running.run("pyrelease", f"{batch}.1")
        while watch.stdout.readline() not in ("pair: 1 of 3 done, 1 failed, 2 held\n", ""):
            continue
        running.run("pywatch_q", "-fail-fast", batch, status=2)
        running.run("pyrelease", batch, batch + 1)
        assert watch.stdout.readlines()[-1] == "pair: 3 of 3 done, 1 failed: failed\n"
    assert watch.returncode == 2
    assert running.run("pywatch_q", batch, status=2).stdout == "pair: 2 of 2 done, 1 failed: failed\n"
    assert running.run("pywatch_q", batch + 1).stdout == "pair: 1 of 1 done: succeeded\n"


def test_a_failed_dag_counts_the_nodes_that_it_skipped(running):
    running.write("flow.dag", "JOB a {\nshell = false\n}\nJOB b {\nshell = true\n}\nPARENT a CHILD b")
    cluster = running.run("pysubmit_dag", "flow.dag").stdout.split("cluster ")[1].partition(".")[0]
    last = running.run("pywatch_q", cluster, status=2).stdout.splitlines()[-1]
    assert last == f"flow.dag+{cluster}: 2 of 2 done, 1 failed, 1 skipped: failed"


def test_outcomes_are_known_after_history_has_dropped_the_jobs(pool):
    pool.start("MAX_HISTORY_JOBS = 1")
    cluster = pool.submit("executable = /bin/true\nqueue 3")
    pool.wait_for_empty_queue()
    assert pool.run("pywatch_q", cluster).stdout == f"ID: {cluster}: 3 of 3 done: succeeded\n"


@pytest.mark.parametrize(
    ("word", "complaint"), [("999999", "in neither"), ("999999.0-3", "no record of cluster")]
)
def test_what_cannot_be_watched_is_refused(running, word, complaint):
    assert complaint in running.run("pywatch_q", word, status=1).stderr


def test_pywait_has_a_bar_only_on_a_terminal(running):
    running.submit(f"{GATED}log = job.log\nqueue 2")
    script = "import sys; from pybatchd.commands.pywait import main; main(); assert 'rich' not in sys.modules"
    piped = subprocess.run([sys.executable, "-c", script, "-wait", "1", "job.log"], capture_output=True)
    assert (piped.stdout, piped.stderr) == (b"Time expired.\n", b"")
    with Terminal(running, "pywait", "job.log") as terminal:
        terminal.wait_for("job.log .* 0/2")
        running.write("go0", "")
        terminal.wait_for(f"1/2 +{RATE_AND_TIME}")
        running.write("go1", "")
        assert terminal.exit_status() == 0
        assert terminal.text.endswith("All jobs done.\r\n")


def test_transfers_have_bars_on_a_terminal(running):
    def without_delay(command, *words):
        script = "import pybatchd.terminal.progress as p; p.QUIET_AT_FIRST_S = p._REDRAW_S = 0"
        script += f"; from pybatchd.commands.{command} import main; raise SystemExit(main())"
        return Terminal(running, sys.executable, "-c", script, *words)

    running.write("big", "x" * 3 * 2**20)
    running.write("job.sub", "shell = cp big copy\ntransfer_input_files = big\nqueue")
    with without_delay("pysubmit", "-spool", "job.sub") as terminal:
        assert terminal.exit_status() == 0
        terminal.wait_for(r"big .*━.* 3.0 MiB/3.0 MiB .* [MG]iB/s, 0:00:00 left")
        cluster = terminal.wait_for(r"cluster (\d+)")[1]
    running.wait_for_status(cluster, 4)
    with without_delay("pytransfer_data", cluster) as terminal:
        assert terminal.exit_status() == 0
        terminal.wait_for(r"Fetching outputs .* 1/1.*\n  3.0 MiB at ")
