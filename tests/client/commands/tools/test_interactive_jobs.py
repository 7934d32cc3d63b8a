"""`pysubmit -interactive` and `pyrun -pty` give a shell in a slot, and free the slot afterwards."""

import pytest

from pybatchd.common.job.codes import JobStatus
from support.terminal import Terminal


def test_an_interactive_job_has_the_files_inputs_and_returns_what_the_user_made(running):
    running.write("train.sh", "#!/bin/sh\ntouch ran\n")
    running.write("old.out", "kept\n")
    lines = "should_transfer_files = YES\ntransfer_output_files = made, absent\noutput = old.out\nqueue 3"
    running.write("job.sub", f"executable = train.sh\n{lines}")
    result = running.run("pysubmit", "-interactive", "job.sub", stdin="ls; echo new > made; exit 5", status=5)
    assert result.stdout.splitlines()[1:] == ["train.sh"] and "only the first" in result.stderr
    assert (running.read("made"), running.read("old.out")) == ("new\n", "kept\n")
    assert running.queue() == []


def test_a_waiting_user_is_told_why_and_ctrl_c_removes_the_job(running):
    with Terminal(running, "pysubmit", "-interactive", "request_cpus=64") as terminal:
        terminal.wait_for(r"is waiting: .*\. Ctrl-C gives up")
        terminal.type("\x03")
        assert terminal.exit_status() == 130
    assert running.queue() == []


@pytest.mark.parametrize("command", [["pysubmit", "-interactive"], ["pyrun", "-pty"]])
def test_the_slot_is_freed_when_the_users_command_is_killed(running, command):
    with Terminal(running, *command) as terminal:
        terminal.type('trap "" HUP; echo "in $_CONDOR_SLOT"; sleep 600\n')
        terminal.wait_for("in slot")
        terminal.process.kill()
    running.wait_for_empty_queue()


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_pyrun_gives_a_users_script_a_terminal_and_returns_its_status(running, transfer):
    running.write("bin/ask", '#!/bin/sh\n[ -t 1 ] && read -r x < /dev/tty && echo "<$1 $x>"; exit 4\n')
    words = ["-pty", "-set", f"should_transfer_files={transfer}", "bin/ask", "a  $b"]
    with Terminal(running, "pyrun", *words) as terminal:
        terminal.type("typed\n")
        assert terminal.exit_status() == 4 and "<a  $b typed>" in terminal.text
    assert running.queue() == []


@pytest.mark.slow
def test_a_waiting_job_is_removed_once_its_command_is_killed_and_not_while_it_lives(running):
    words = "pysubmit", "-interactive", "request_cpus=64"
    with Terminal(running, *words) as patient:
        patient.wait_for("is waiting")
        with Terminal(running, *words) as killed:
            killed.wait_for("is waiting")
            killed.process.kill()
        first, second = (job["ClusterId"] for job in running.queue())
        assert "is gone" in running.wait_for_history(second)["RemoveReason"]
        assert running.job(first)["JobStatus"] == JobStatus.IDLE
