"""Other schedulers. Each is measured by a process of its own, in a network that has only loopback."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# They listen on every address and dial their host's name. Slurm also fails if 127.0.0.1 is the only address.
_PREPARE = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && exec "$@"'


class Peer(NamedTuple):
    name: str
    module: str
    is_installed: bool
    # Enough to reach its steady rate within a quarter of a minute.
    jobs: int

    def measure(self, work, count):
        """The seconds that the peer takes, freshly started and warmed up."""
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        isolated = ["unshare", *as_root, "--net", "--uts", "sh", "-c", _PREPARE, "-"]
        command = [*isolated, sys.executable, "-m", f"{__name__}.{self.module}", work, str(count)]
        answer = subprocess.check_output(command, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL)
        return float(answer.split()[-1])


def _has(*programs):
    return all(map(shutil.which, ("unshare", "ip", *programs)))


HYPERQUEUE = Peer("HyperQueue", "hyper", _has() and bool(importlib.util.find_spec("hyperqueue")), 6000)
SLURM = Peer("Slurm", "slurm", _has("slurmctld", "slurmd", "sbatch"), 100)
HTCONDOR = Peer("HTCondor", "condor", _has("condor_master", "condor_submit"), 400)
