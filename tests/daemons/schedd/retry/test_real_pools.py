"""Retries, resting machines and notifications, as a user meets them in a real pool."""

import json
import sys

import pytest

from pybatchd.common.job.codes import JobStatus
from support.hosts import WITHOUT_STARTD, Lab, lines
from support.waiting import wait_until

HUNGRY = f"""
    #!{sys.executable}
    import sys, time
    held = b"x" * (120 * 2**20)
    time.sleep(1.5)
    sys.exit(sys.argv[1:] == ["0"])
    """
# A sandbox lies in its host's folder.
FAILS_ON_BAD = """
    #!/bin/sh
    case $PWD in */bad/*) exit 1;; esac
    """
LIKES_BAD = 'executable = job.sh\nshould_transfer_files = yes\nrank = Machine == "bad"\n'


def test_a_dag_nodes_retry_starts_with_the_memory_that_its_first_job_came_to_need(pool):
    pool.start("STARTER_UPDATE_INTERVAL = 0.1")
    pool.write("hungry", HUNGRY)
    pool.write(
        "a.sub",
        "executable = hungry\narguments = $(RETRY)\nrequest_memory = 40\nretry_request_memory = 300\nqueue",
    )
    pool.write("flow.dag", "JOB a a.sub\nRETRY a 1")
    pool.run("pysubmit_dag", "flow.dag")
    plain = pool.submit("executable = hungry\nrequest_memory = 40\nqueue")

    reason = pool.wait_for_status(plain, JobStatus.HELD)["HoldReason"]
    assert "peak use" in reason and "`retry_request_memory = " in reason
    pool.run("pyqedit", plain, "RequestMemory", "300")
    pool.run("pyrelease", plain)
    pool.wait_for_empty_queue()

    assert pool.job(plain)["ExitCode"] == 0
    nodes = sorted((ad for ad in pool.history() if "DAGNodeName" in ad), key=lambda ad: ad["ClusterId"])
    ran = [(ad["RequestMemory"], ad["NumJobStarts"], ad["ExitCode"]) for ad in nodes]
    assert ran == [(300, 2, 1), (300, 1, 0)]


def test_a_machine_that_fails_jobs_loses_their_retries_and_is_rested(tmp_path):
    with Lab(tmp_path) as lab:
        central = lab.start(f"{WITHOUT_STARTD}\nRETRY_ELSEWHERE_WAIT = 600").central
        for name in ("bad", "good"):
            lab.join(name, config="REST_TIME = 600")
        wait_until(lambda: len(lines(central, "pystatus", "-af", "Name")) == 2, "both machines")
        central.write("job.sh", FAILS_ON_BAD)
        central.write("a.sub", LIKES_BAD + "queue")
        central.write("flow.dag", "JOB a a.sub\nRETRY a 1")

        def rest():
            return lines(
                central, "pystatus", "-constraint", "RestUntil > time()", "-af", "Machine", "RestReason"
            )

        central.run("pysubmit_dag", "flow.dag")
        central.wait_for_empty_queue()
        assert "EXITING WITH STATUS 0" in central.read("flow.dag.dagman.out")

        # The retry does not wait for a machine that would never take it.
        pinned = central.submit(
            'executable = /bin/false\nrequirements = Machine == "good"\nmax_retries = 1\nqueue'
        )
        assert central.wait_for_history(pinned)["NumJobStarts"] == 2

        cluster = central.submit(LIKES_BAD + "max_retries = 1\nqueue 3")
        central.wait_for_empty_queue()
        ended = {(ad["ExitCode"], ad["LastRemoteHost"].partition("@")[2]) for ad in central.history(cluster)}
        assert ended == {(0, "good")}
        assert wait_until(rest, "the rest")[0].startswith("bad jobs of ")
        assert central.wait_for_history(central.submit(LIKES_BAD + "queue"))["ExitCode"] == 0

        central.run("pydrain", "-cancel", "bad")
        wait_until(lambda: not rest(), "the rest to end")
        assert central.wait_for_history(central.submit(LIKES_BAD + "queue"))["ExitCode"] == 1


@pytest.fixture
def mail_config(pool):
    mail = pool.write("mail", f'#!/bin/sh\necho "$2 to $3: $(head -1)" >> {pool.work}/sent\n')
    hook = pool.write("hook", f"#!/bin/sh\ncat >> {pool.work}/hooked\n")
    return (
        f"MAIL = {mail}\nNOTIFY_HOOK = {hook}\nEMAIL_DOMAIN = lab.example\nMAX_NOTIFICATIONS_PER_CLUSTER = 2"
    )


def test_mail_tells_of_failures_and_dags_and_sums_up_a_large_cluster(pool, mail_config):
    pool.start(mail_config)
    pool.write("a.sub", "executable = /bin/true\nnotification = always\nqueue")
    pool.write("flow.dag", "JOB a a.sub")
    pool.submit("executable = /bin/true\nnotification = error\nqueue")
    many = pool.submit("executable = /bin/false\nnotification = error\nnotify_user = ann\nqueue 9")
    pool.wait_for_empty_queue()
    pool.run("pysubmit_dag", "-notification", "complete", "-suppress_notification", "flow.dag")
    wait_until(lambda: pool.read("hooked").count("\n") == 4, "four notifications")

    notices = [json.loads(line) for line in pool.read("hooked").splitlines()]
    assert [each["event"] for each in notices] == ["failed", "failed", "summary", "completed"]
    assert "failed: 7" in notices[2]["text"] and "Batch: flow.dag" in notices[3]["text"]
    first = pool.read("sent").splitlines()[0]
    assert first.startswith(f"[pybatchd] Job {many}.") and "to ann@lab.example" in first and "code 1" in first


def test_a_mail_program_that_hangs_delays_no_job(pool):
    mail = pool.write("mail", "#!/bin/sh\nexec sleep 600\n")
    pool.start(f"MAIL = {mail}\nNOTIFY_TIMEOUT = 600")
    pool.submit("executable = /bin/true\nnotification = complete\nlog = log\nqueue 3")
    pool.run("pywait", "log")
    pool.wait_for_history(pool.submit("executable = /bin/true\nqueue"))
    assert sum(process.name() == "sleep" for process in pool.processes()) == 1


def test_a_full_disk_shows_as_the_reason_for_waiting(pool):
    pool.start("REST_BELOW_FREE_DISK = 1000000000000\nPOLLING_INTERVAL = 0.2")
    wait_until(lambda: "is full" in pool.run("pystatus").stdout, "the rest")
    job = pool.submit("executable = /bin/true\nqueue")
    wait_until(lambda: "is full" in pool.run("pyq", "-why", job).stdout, "the reason")
    pool.configure("POLLING_INTERVAL = 0.2")
    pool.run("pyreconfig")
    assert pool.wait_for_history(job)["NumJobStarts"] == 1
