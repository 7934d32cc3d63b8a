"""The commands and the machine, on Windows."""

import ctypes
import json
import sys

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.platform.windows.desktop.owner_activity import InputWatch
from support.waiting import wait_until

TALKS = "import time\nprint('working', flush=True)\ntime.sleep(600)"


def test_the_job_commands_work_on_windows_at_each_stage_of_a_job(pool):
    pool.write("talk.py", TALKS)
    cluster = pool.submit(
        "executable = talk.py\noutput = out\nshould_transfer_files = YES\nhold = true\nqueue"
    )
    pool.run("pyqedit", cluster, "Colour", '"red"')
    pool.run("pyprio", "-p", 5, cluster)
    assert pool.run("pyq", "-af", "Colour", "JobPrio").stdout.split() == ["red", "5"]
    pool.run("pyrelease", cluster)
    wait_until(lambda: "working" in pool.run("pytail", cluster, status=None).stdout, "its output")
    assert pool.job(cluster)["Owner"] in pool.run("pyuserprio", "-allusers").stdout
    pool.run("pymaster", "pause", "--for", "2h")
    pool.wait_for_status(cluster, JobStatus.IDLE)
    pool.run("pyhold", cluster)
    pool.run("pymaster", "resume")
    pool.run("pyrm", cluster)
    pool.wait_for_history(cluster)
    assert pool.run("pyhistory", cluster, "-af", "Colour").stdout.split() == ["red"]


def test_a_spooled_job_is_fetched_later(pool):
    pool.write("job.bat", "@echo made> made.txt")
    pool.write("job.sub", "executable = job.bat\nqueue")
    cluster = pool.run("pysubmit", "-spool", "-terse", "job.sub").stdout.partition(".")[0]
    pool.wait_for_status(cluster, JobStatus.COMPLETED)
    pool.run("pytransfer_data", cluster)
    assert pool.read("made.txt") == "made\n"


def test_a_reconfiguration_starts_a_newly_configured_probe(pool):
    probe = pool.write("probe.bat", "@echo Licences = 3")
    lines = ("JOBLIST = mine", f"MINE_EXECUTABLE = {probe}", "MINE_PERIOD = 1h")
    pool.configure("\n".join(f"STARTD_CRON_{line}" for line in lines), name="60-probe")
    pool.run("pyreconfig")
    wait_until(
        lambda: pool.run("pystatus", "-af", "OpSys", "Licences").stdout.split()[:2] == ["WINDOWS", "3"]
    )
    assert pool.run("pyconfig_val", "STARTD_CRON_JOBLIST").stdout.strip() == "mine"
    assert len(json.loads(pool.run("pymaster", "status", "--json").stdout)) == 7


def test_a_key_press_resets_the_keyboard_idle_time():
    watch = InputWatch()
    before = wait_until(lambda: (idle_s := watch.idle_seconds([])[0]) >= 3 and idle_s)
    for flags in (0, 2):
        ctypes.windll.user32.keybd_event(0x10, 0, flags, 0)
    wait_until(lambda: watch.idle_seconds([])[0] < before)


def test_a_command_runs_inside_a_job_over_clean_pipes(pool):
    pool.write("talk.py", TALKS)
    pool.write("copy.py", "import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read().hex().encode())")
    lines = "should_transfer_files = YES\ntransfer_input_files = copy.py\nenvironment = COLOUR=green"
    cluster = pool.submit(f"executable = talk.py\n{lines}\nqueue")
    result = pool.run("pyssh_to_job", "-auto-retry", cluster, 'echo "%COLOUR%"& exit 3', status=3)
    assert result.stdout == '"green"\n'
    assert pool.run("pyssh_to_job", cluster, f'"{sys.executable}" copy.py', stdin="a\x1ab").stdout == "611a62"
    assert pool.run("pyrun", sys.executable, "copy.py", stdin="a\x1ab").stdout == "611a62"
    assert "inside" in pool.run("pysubmit", "-interactive", stdin="echo inside& exit 4\n", status=4).stdout
