"""Reasons and the doctor on each kind of host."""

from support.hosts import Lab
from support.waiting import wait_until


def test_every_host_passes_the_doctor_and_learns_why_anothers_job_waits(tmp_path):
    with Lab(tmp_path) as lab:
        lab.start()
        worker = lab.join("worker")
        desk = lab.join("desk", "--role", "submit", "--domain", "lab.example")
        laptop = lab.join("laptop", "--user", "ann")
        desk.wait_for_history(f"{desk.submit('executable = /bin/true' + chr(10) + 'queue')}.0")
        desk.write("big.sub", "executable = /bin/true\nrequest_cpus = 99\nqueue")

        assert "requests Cpus 99, but the most is 4" in desk.run("pysubmit", "big.sub").stderr
        for host in (lab.central, worker, desk, laptop):
            assert "pyqedit 2.0 RequestCpus 4" in host.run("pyq", "-name", "desk", "-why", "2").stdout
            assert "schedds: 2, machines: 1" in host.run("pymaster", "doctor").stdout

        lab.central.run("pymaster", "stop", "--fast")
        wait_until(lambda: "[idle: no negotiator]" in desk.run("pyq").stdout)
