"""A personal HTCondor pool, with its timers as short as they go."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import SLOTS, seconds

from support.waiting import wait_until

_CONFIG = """
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {folder}
LOCAL_DISK_LOCK_DIR = {folder}/lock
use ROLE : Personal
use SECURITY : Host_Based
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
NETWORK_INTERFACE = 127.0.0.1
NUM_CPUS = {slots}
MAIL = /bin/true
ENABLE_URL_TRANSFERS = false
SCHEDD_INTERVAL = 2
UPDATE_INTERVAL = 2
"""
_ONE_SECOND = (
    "NEGOTIATOR_INTERVAL",
    "NEGOTIATOR_MIN_INTERVAL",
    "NEGOTIATOR_CYCLE_DELAY",
    "SCHEDD_MIN_INTERVAL",
)
# It refuses root's jobs.
_AS_USER = ("unshare", "--map-user=1000", "--map-group=1000")


def _call(*command, check=True):
    return subprocess.run([*_AS_USER, *command], capture_output=True, encoding="utf-8", check=check).stdout


def batch(count):
    log = Path(f"{count}.log")
    Path("job.sub").write_text(f"executable = /bin/true\nlog = {log}\nqueue {count}\n", encoding="utf-8")
    took = seconds(lambda: (_call("condor_submit", "job.sub"), _call("condor_wait", log)))
    assert log.read_text("utf-8").count("Normal termination (return value 0)") == count
    return took


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("execute", "lock", "log", "spool"):
            os.mkdir(name)
        timers = "".join(f"{name} = 1\n" for name in _ONE_SECOND)
        Path("config").write_text(_CONFIG.format(folder=folder, slots=SLOTS) + timers, encoding="utf-8")
        os.environ["CONDOR_CONFIG"] = f"{folder}/config"
        with subprocess.Popen([*_AS_USER, "condor_master", "-f"]) as master:
            try:
                wait_until(lambda: _call("condor_status", "-af", "Name", check=False), "HTCondor to start")
                batch(1)
                print(batch(count))
            finally:
                master.terminate()


if __name__ == "__main__":
    main(int(sys.argv[2]))
