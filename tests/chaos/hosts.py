"""The hosts of a chaos run: pool folders, each with its own network and disk if the run is isolated."""

import contextlib
import os
import shutil

import psutil
from chaos import isolation

from pybatchd.common.platform.linux.process_tracking import cgroups
from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.pool.home import LOOPBACK, Home
from support.pool import Pool

# Waits that are right for a real pool would leave this one idle for most of the run.
_SETTINGS = """
    NUM_CPUS = {slots}
    FULL_HOSTNAME = {name}
    NETWORK_INTERFACE = {address}
    JOB_DEFAULT_LEASE_DURATION = {lease}
    FILESYSTEM_DOMAIN = chaos
    DEAD_CONNECTION_TIMEOUT = 5
    MASTER_BACKOFF_CEILING = 1
    MAX_DAEMON_REPORTS = 1000
    FULL_DISK_RETRY_DELAY = 1
"""


class Host(Pool):
    def __init__(self, folder, number, options, daemons):
        self.name = folder.name
        self.daemons = ("master", *daemons)
        self.network = isolation.Network(number) if options.isolated else None
        self.disk = isolation.Disk(folder) if options.isolated else None
        super().__init__(folder)
        address = self.network.address if self.network else LOOPBACK
        self.configure(_SETTINGS.format(name=self.name, address=address, **vars(options)))

    def entered(self):
        return self.network.entered() if self.network else contextlib.nullcontext()

    def run(self, *arguments, **options):
        with self.entered():
            return super().run(*arguments, **options)

    def daemon(self, kind):
        """Its process, or None. For "dagman", the oldest DAG's manager."""
        locks = sorted(self.home.run_folder.glob(f"{kind}*.lock"))
        for pid in filter(None, (self.home.pid(lock.stem) for lock in locks)):
            with contextlib.suppress(psutil.NoSuchProcess):
                return psutil.Process(pid)
        return None

    def save_evidence(self, folder):
        """Its disk ends with the run."""
        skipped = shutil.ignore_patterns("*.stdout", "*.result", "execute", "run")
        shutil.copytree(self.folder, folder / self.name, ignore=skipped)


def start_hosts(folder, options, hosts):
    """Adds each to `hosts` before it starts, so that the caller can stop it whatever happens."""
    if options.isolated:
        isolation.make_switch()

    def add(name, *daemons):
        hosts.append(Host(folder / name, len(hosts) + 1, options, daemons))
        return hosts[-1]

    def join(host, role):
        host.run(
            "pymaster",
            "join",
            central.run("pymaster", "invite", "--role", role, "--may-act-as-me").stdout.split()[-1],
        )

    central = add("central", "collector", "negotiator", "schedd", "shadow", "starter", "dagman")
    central.configure("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD", name="60-role")
    central.start()
    for number in range(2, options.submit_hosts + 1):
        join(add(f"submit{number}", "schedd", "shadow", "starter", "dagman"), "submit")
    for number in range(1, options.execute_hosts + 1):
        join(add(f"execute{number}", "startd", "starter"), "execute")


def remove_cgroups(folder):
    """Those that the run's starters made and left, which outlive any namespace. Returns their paths."""
    names = [RecoveryRecords(Home(host / "home")).pool_name for host in folder.iterdir() if host.is_dir()]
    layouts = [layout for name in names for layout in cgroups.possible_layouts(name)]
    left = [path for layout in layouts for path in layout.folders if os.path.exists(path)]
    for path in left:
        cgroups.remove_cgroup(path)
    return left
