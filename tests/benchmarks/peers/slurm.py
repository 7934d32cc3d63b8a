"""One Slurm node, with its scheduling delays turned off."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import SLOTS, seconds

from support.waiting import wait_until

_CONFIG = """
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/ended
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MailProg=/bin/true
NodeName=node NodeAddr=127.0.0.1 CPUs={slots}
PartitionName=main Nodes=node Default=YES
"""


def _call(*command):
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False).stdout


def batch(count):
    ended = Path("ended")
    wanted = ended.read_text("utf-8").count("JobState=COMPLETED") + count

    def submit_and_wait():
        assert _call("sbatch", f"--array=1-{count}", "--output=/dev/null", "--wrap=exec /bin/true")
        while (text := ended.read_text("utf-8")).count("JobState=") < wanted:
            time.sleep(0.05)
        assert text.count("JobState=COMPLETED") == wanted

    return seconds(submit_and_wait)


def main(count):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as daemons:
        os.chdir(folder)
        Path("slurm.conf").write_text(_CONFIG.format(folder=folder, slots=SLOTS), encoding="utf-8")
        os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
        for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"]):
            daemon = daemons.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            daemons.callback(daemon.terminate)
        wait_until(lambda: _call("sinfo", "-h", "-o", "%T").strip() == "idle", "Slurm to start")
        batch(1)
        print(batch(count))


if __name__ == "__main__":
    main(int(sys.argv[2]))
