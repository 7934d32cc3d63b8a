"""Hosts with a network stack each and no folder in common, on a switch that the test can unplug."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess

import pytest

from support.hosts import lines
from support.pool import SCRIPTS, Pool
from support.waiting import wait_until

IPV4, IPV6 = "10.77.0.", "fd77::"
# Ends when its host's gate opens, and says where it ran.
JOB = """
    #!/bin/sh
    gate="$_CONDOR_SCRATCH_DIR"
    while [ "$(basename "$gate")" != home ]; do gate=$(dirname "$gate"); done
    touch "$gate/../started-$1"
    while [ ! -e "$gate/../gate-$1" ]; do sleep 0.1; done
    basename "$(dirname "$gate")"
    touch "$gate/../ended-$1"
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Host(Pool):
    def __init__(self, folder, prefix, number, names, prefixes):
        super().__init__(folder)
        self.name, self.space, self.switch = folder.name, f"{prefix}-{folder.name}", f"{prefix}-switch"
        self.configure(f"FULL_HOSTNAME = {self.name}\nDEAD_CONNECTION_TIMEOUT = 3", name="10-host")
        self._number, self._names, self._prefixes = number, names, prefixes

    def wire_up(self):
        ip("-n", self.switch, "link", "add", self.name, "type", "veth", "peer", "eth0", "netns", self.space)
        ip("-n", self.switch, "link", "set", self.name, "up")
        self.plug(True)
        for device in ("lo", "eth0"):
            ip("-n", self.space, "link", "set", device, "up")
        self.move_to(self._number)

    def move_to(self, number):
        ip("-n", self.space, "address", "flush", "dev", "eth0")
        for prefix in self._prefixes:
            rest = ["dev", "eth0", *["nodad"] * (prefix == IPV6)]
            ip("-n", self.space, "address", "add", f"{prefix}{number}/{64 if prefix == IPV6 else 24}", *rest)

    def plug(self, is_plugged):
        """Its link stays up, so its packets just vanish."""
        ip(
            "-n",
            self.switch,
            "link",
            "set",
            self.name,
            *(("master", "bridge0") if is_plugged else ("nomaster",)),
        )

    def run(self, command, *arguments, **options):
        others = [self.folder.parent / name for name in self._names if name != self.name]
        hide = "".join(f"mount -t tmpfs none {shlex.quote(str(other))} && " for other in others)
        inside = [
            f"--net=/run/netns/{self.space}",
            "unshare",
            "--mount",
            "sh",
            "-c",
            f'{hide}exec "$@"',
            "sh",
        ]
        return super().run(shutil.which("nsenter"), *inside, SCRIPTS / command, *arguments, **options)

    def has(self, mark):
        return (self.folder / mark).exists()

    def result(self, cluster, *names):
        return wait_until(
            lambda: self.run("pyhistory", cluster, "-af", *names).stdout.split(), "the job to end"
        )

    def admit(self, newcomer, *options):
        invitation = self.run("pymaster", "invite", "--may-act-as-me", *options).stdout
        return newcomer.run("pymaster", "join", "-", stdin=invitation)

    def members(self):
        return {each["name"]: each for each in json.loads(self.run("pymaster", "hosts", "--json").stdout)}


@contextlib.contextmanager
def wired_hosts(folder, names, prefixes=None):
    """The hosts are at 10.77.0.1 and up, and run nothing yet. `prefixes` gives some other addresses."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "nsenter", "unshare"))):
        pytest.skip("needs root, iproute2 and util-linux")
    prefix = f"pybatchd-{os.urandom(3).hex()}"
    hosts = [
        Host(folder / name, prefix, number, names, (prefixes or {}).get(name, [IPV4]))
        for number, name in enumerate(names, start=1)
    ]
    spaces, running = [], []
    try:
        try:
            for space in (hosts[0].switch, *(host.space for host in hosts)):
                ip("netns", "add", space)
                spaces.append(space)
            ip("-n", hosts[0].switch, "link", "add", "bridge0", "up", "type", "bridge")
            for host in hosts:
                host.wire_up()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.decode().strip()}")
        running = hosts
        yield hosts
    finally:
        leftovers = [process for host in reversed(running) for process in host.close()]
        for space in spaces:
            ip("netns", "delete", space)
    assert leftovers == []


def start_job(submitter, worker, name, lease_s=600):
    submitter.write("job.sh", JOB)
    text = f"executable = job.sh\narguments = {name}\noutput = {name}.out\nlog = {name}.log\n"
    cluster = submitter.submit(f"{text}job_lease_duration = {lease_s}\nqueue")
    wait_until(lambda: "Job executing" in submitter.read(f"{name}.log"), "the job to start")
    wait_until(lambda: worker.has(f"started-{name}"))
    return cluster


def finish(worker, name):
    (worker.folder / f"gate-{name}").touch()


def state_of(central, name):
    return next(row.split()[2:4] for row in lines(central, "pymaster", "hosts") if row.startswith(name))
