"""People are themselves on a system pool's hosts: shared accounts, a new UID_DOMAIN, and workstations."""

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
_WAIT = "until [ -e /tmp/go ]; do sleep 0.1; done"


@pytest.fixture
def hosts(network):
    _, *machines = network
    for machine in machines:
        machine.add_users("ann", "ben")
        machine.run("pymaster install --no-start --pool-accounts 2")
        machine.configure("NUM_CPUS = 2\nMEMORY = 4096\nPOLLING_INTERVAL = 1")
    machines[0].run("pymaster start")
    return machines


def join(central, newcomer, options=""):
    invitation = central.run(f"pymaster invite {options}")
    newcomer.run(invitation.splitlines()[-1])
    return invitation


def submit_to(host, submitter, script="id -un", *lines, flags=""):
    on_host = f'requirements = Machine == "{host}"'
    return submitter.submit("ann", script, on_host, "output = out.$(Cluster)", *lines, flags=flags)


def output_of(submitter, cluster):
    assert submitter.wait_for_history(cluster) == "0"
    return submitter.read(f"/home/ann/out.{cluster}").strip()


def wait_for_domain(domain, *machines):
    for machine in machines:
        wait_until(lambda machine=machine: machine.run("pyconfig_val UID_DOMAIN") == domain)


def test_the_choice_of_accounts_and_the_domain_can_change_under_queued_and_running_jobs(hosts):
    central, worker, submitter = hosts
    assert "Accounts are separate" in join(central, worker)
    assert "Accounts are" not in join(central, submitter, "--role submit")
    assert output_of(central, submit_to("m2", central)).startswith("pybatchd-")
    held = [submit_to("m2", submitter, "id -un", "hold = true") for _ in range(2)]

    assert "This trusts that" in central.run("pymaster invite --accounts shared")
    wait_for_domain("m1", worker, submitter)
    wait_until(lambda: ("starter", "ann") not in worker.daemons(), "the lent account to be given back")
    submitter.run(f"pyrelease {held[0]}", "ann")
    assert output_of(submitter, held[0]) == output_of(central, submit_to("m2", central)) == "ann"
    assert [row for row in central.run("pyuserprio -allusers").splitlines() if "ann@m3" in row] == []

    running = submit_to("m2", central, f"{_WAIT}; id -un")
    queued = submit_to("m1", central, "id -un", "hold = true")
    central.write("ann", "node.sub", "shell = id -un\noutput = node.out\nqueue")
    central.write("ann", "wait.sub", f"universe = local\nshell = {_WAIT}\nqueue")
    central.write("ann", "two.dag", "JOB A wait.sub\nJOB B node.sub\nPARENT A CHILD B\n")
    central.run("pysubmit_dag two.dag", "ann")
    wait_until(lambda: central.run("pyq -run -af ClusterId").count("\n") == 2)
    central.configure("UID_DOMAIN = studio.example", name="60-domain")
    central.run("pyreconfig")
    wait_for_domain("studio.example", worker, submitter)
    assert "belongs to ann" in central.run(f"pyrelease {queued}", "ben", status=1)
    assert "already running" in central.run("pysubmit_dag two.dag", "ann", status=1)
    central.run(f"pyrelease {queued}", "ann")
    for machine in (central, worker):
        machine.run("touch /tmp/go")
    assert output_of(central, running) == output_of(central, queued) == "ann"
    assert central.wait_for_text("/home/ann/node.out") == "ann"

    central.run("pymaster invite --accounts separate")
    wait_for_domain("m3", submitter)
    wait_for_domain("m2", worker)
    submitter.run(f"pyrelease {held[1]}", "ann")
    assert output_of(submitter, held[1]).startswith("pybatchd-")


def test_a_workstations_users_are_themselves_and_its_root_gains_nothing_on_the_central_host(hosts):
    central, worker, desk = hosts
    for users in ("root", "ann,pybatchd"):
        assert "cannot vouch" in central.run(f"pymaster invite --role workstation --user {users}", status=1)
    assert "Accounts are shared" in join(central, worker, "--accounts shared")
    join(central, desk, "--role workstation --user ann")
    wait_until(lambda: "m3 true" in central.run("pystatus -af Machine IsDesktop"))
    assert "Restarted m3" in central.run("pymaster restart --all")
    assert "FAILED" not in central.run("pymaster doctor") + desk.run("pymaster doctor", "ann")

    assert [output_of(desk, submit_to(host, desk)) for host in ("m2", "m3")] == ["ann", "ann"]
    desk.write("ann", "node.sub", 'shell = id -un\noutput = node.out\nrequirements = Machine == "m2"\nqueue')
    desk.write("ann", "one.dag", "JOB A node.sub\n")
    desk.run("pysubmit_dag one.dag", "ann")
    assert desk.wait_for_text("/home/ann/node.out") == "ann"
    assert "only for ann, and not for ben" in desk.run(
        "echo 'shell = true\nqueue' | pysubmit -", "ben", status=1
    )

    central.write("ann", "secret", "mine\n")
    peek = "id -un; cat /home/ann/secret || true"
    assert output_of(desk, submit_to("m1", desk, peek)) in ("pybatchd-1", "pybatchd-2")
    spooled = submit_to("m1", desk, peek, "log = /home/ann/job.log", flags="-name m1")
    wait_until(lambda: central.run(f"pyq {spooled} -af JobStatus User") == "4 ann@m1")
    desk.run(f"pytransfer_data -name m1 {spooled}", "ann")
    assert desk.read(f"/home/ann/out.{spooled}") in ("pybatchd-1\n", "pybatchd-2\n")
    assert not central.path("/home/ann/job.log").exists()
    assert [row.split()[0] for row in central.run("pyuserprio -allusers").splitlines() if "@" in row] == [
        "ann@m1"
    ]

    own = submit_to("m1", central, _WAIT)
    wait_until(lambda: central.run(f"pyq {own} -af NumJobStarts") == "1")
    for command in (f"pyssh_to_job -name m1 {own} id", f"pyqedit -name m1 {own} Cmd '\"/bin/sh\"'"):
        assert "not submitted from a workstation" in desk.run(command, "ann", status=None)
    for stranger in ("ben", "root"):
        desk.run(f"pyrm -name m1 {own}", stranger, status=1)
    desk.run(f"pyprio -name m1 -p 5 {own}; pyrm -name m1 {own}", "ann")

    central.configure("HIDE_JOB_ARGUMENTS = true", name="60-private")
    central.run("pyreconfig")
    desk.configure("WANT_SUSPEND = true\nSUSPEND = KeyboardIdle >= 0\nCONTINUE = false", name="60-desk")
    desk.run("pyreconfig")
    cluster = submit_to("m3", central, _WAIT, "arguments = unreleased-title")
    wait_until(lambda: "suspended for the person at the desk of m3" in central.run("pyq", "ann"))
    assert "person at the desk" in central.run(f"pyq -why {cluster}", "ben")
    for listing in (
        "pyq -nobatch -wide",
        "pyq -long",
        "pyq -af Args -constraint 'Args == \"unreleased-title\"'",
    ):
        command = f"{listing} -name m1 {cluster}"
        assert "unreleased-title" in central.run(command, "ann")
        assert "unreleased-title" in desk.run(command, "ann")
        assert "unreleased-title" not in central.run(command, "ben") + desk.run(command)
