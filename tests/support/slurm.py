"""A Slurm for tests: Debian's real one in a network of its own, and a fake whose jobs the test starts."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

from chaos.isolation import empty_network, why_not_isolated

from pybatchd.overflow.list_and_remove import as_data
from support.hosts import WITHOUT_STARTD
from support.waiting import PATIENCE_S, wait_until

QUICK_POOL = f"""
{WITHOUT_STARTD}
NETWORK_INTERFACE = 127.0.0.1
UID_DOMAIN = lab
OVERFLOW_INTERVAL = 0.1
OVERFLOW_SLURM_INTERVAL = 0.3
OVERFLOW_BACKOFF = 0.2
"""
_TOOL_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
_SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MailProg=/bin/true
NodeName=node NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=node Default=YES MaxTime=120
GresTypes=gpu
"""

# Each job is a folder, named as the job is, of one-line files.
_FAKES = {
    "sbatch": r"""
        for word; do case $word in
            --job-name=*) name=${word#*=};; --output=*) output=${word#*=};; --test-only) is_test=1;;
            --exclude=*) exclude=${word#*=};;
        esac; done
        script=$(cat)
        [ -n "$script" ] || { echo "sbatch: error: Batch script is empty!" >&2; exit 1; }
        [ ! -s refusal ] || { cat refusal >&2; exit 1; }
        [ "$exclude" != "$(cat nodes)" ] || { echo "allocation failure: no such node" >&2; exit 1; }
        [ -z "$is_test" ] || exit 0
        echo "$name" >> submitted; id=$((100 + $(wc -l < submitted)))
        mkdir ".$name"; printf '%s\0' "$@" > ".$name/arguments"; env > ".$name/environment"
        echo "$script" > ".$name/script"; echo "${output/\%x/$name}" > ".$name/output"
        echo "$id|$name|PENDING|n/a|Priority" > ".$name/row"; mv ".$name" "$name"
        while [ -e stall ]; do sleep 0.05; done
        echo $id
    """,
    "squeue": r"""
        [ ! -s outage ] || { cat outage >&2; exit 1; }
        case "$*" in *%L*) exec cat time_left;; esac
        echo "7|other|RUNNING|n9|None"; cat ./*/row 2>/dev/null || :
    """,
    "scancel": r"""
        row=${2#--name=}/row
        [ "$3" != --state=PENDING ] || grep -q PENDING "$row" || exit 0
        sed -i -E 's/PENDING|RUNNING/CANCELLED/' "$row"
    """,
    # As ssh does, it joins its arguments for a shell to split again. A login may print anything.
    "ssh": r"""
        shift; echo "Welcome! 42"; echo 42; exec sh -c "$*"
    """,
}


def borrowings(pool):
    return json.loads(pool.run("pyoverflow", "list", "--json").stdout)


def wait_for_borrowing(pool, condition, what, timeout_s=PATIENCE_S):
    """The only borrowing, as `pyoverflow list --json` gives it, once it meets the condition."""

    def check():
        (job,) = (job for job in pool.queue() if "OverflowTerms" in job)
        return condition(data := as_data(job)) and data

    return wait_until(check, what, timeout_s)


def stages(borrowing):
    return [worker["stage"] for worker in borrowing["workers"]]


def _give_own_folders(pool):
    for name in ("HOME", "TMPDIR"):
        (pool.folder / name).mkdir()
        pool.environment[name] = str(pool.folder / name)


class FakeSlurm:
    def __init__(self, pool):
        self.folder = pool.folder / "slurm"
        self._pool = pool
        self._running = []
        (self.folder / "bin").mkdir(parents=True)
        for name, text in _FAKES.items():
            (self.folder / "bin" / name).write_text(f"#!/bin/bash\ncd '{self.folder}'\n{text}", "utf-8")
            (self.folder / "bin" / name).chmod(0o755)
        pool.environment["PATH"] = f"{self.folder / 'bin'}:{pool.environment['PATH']}"
        _give_own_folders(pool)
        self.set(submitted="", nodes="n1,n2", time_left="59:00")

    def set(self, **files):
        for name, text in files.items():
            (self.folder / name).write_text(text, encoding="utf-8")

    def read(self, name, part):
        return (self.folder / name / part).read_text(encoding="utf-8")

    def names(self):
        names = (self.folder / "submitted").read_text(encoding="utf-8").split()
        return [name for name in names if (self.folder / name).exists()]

    def wait_for_job(self, number):
        return wait_until(lambda: self.names()[number - 1 :], f"Slurm's job number {number}")[0]

    def state(self, name):
        return self.read(name, "row").split("|")[2]

    def move(self, name, state, node="n1"):
        number = self.read(name, "row").partition("|")[0]
        (self.folder / name / "new").write_text(f"{number}|{name}|{state}|{node}|None\n", encoding="utf-8")
        (self.folder / name / "new").replace(self.folder / name / "row")

    def start(self, name, node="n1", **variables):
        self.move(name, "RUNNING", node)
        granted = {"SLURM_JOB_ID": "101", "SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_NODE": "1000"}
        with open(self.read(name, "output").strip(), "wb") as output:
            process = subprocess.Popen(
                ["bash", self.folder / name / "script"],
                cwd=self._pool.environment["HOME"],
                env={**self._pool.environment, **granted, **variables},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._running.append(process)
        return process

    def finish(self, name, process, node="n1"):
        self.move(name, "FAILED" if process.wait(PATIENCE_S) else "COMPLETED", node)

    def close(self):
        (self.folder / "stall").unlink(missing_ok=True)
        for process in self._running:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(PATIENCE_S)


def why_no_real_slurm():
    if missing := [
        name for name in ("slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=_TOOL_PATH)
    ]:
        return f"it needs {missing[0]}: apt-get install slurmctld slurmd slurm-client"
    return why_not_isolated()


def configure_slurm(folder, as_slurm_sees_it):
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=as_slurm_sees_it), encoding="utf-8")
    # Any device files will do for Slurm to hand out.
    (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n", encoding="utf-8")
    # No cgroup is used, but the plugin for version 2 would not start without D-Bus.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n", encoding="utf-8")


@contextlib.contextmanager
def real_slurm(pool):
    """One node of 4 CPUs and 2 GPUs. Meanwhile this thread and all that it starts have only a loopback."""
    folder = pool.folder / "slurm"
    configure_slurm(folder, folder)
    pool.environment["SLURM_CONF"] = str(folder / "slurm.conf")
    _give_own_folders(pool)
    environment = {"PATH": _TOOL_PATH, "SLURM_CONF": str(folder / "slurm.conf")}

    def run(*command):
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8").stdout

    # The daemons and their jobs end with the first process of their PID namespace, which ends with its input.
    daemons = "slurmctld && slurmd -N node && cat"
    command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", f"{daemons}; exit"]
    with empty_network():
        # With 127.0.0.1 alone, Slurm's calls of getaddrinfo fail.
        run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE):
            try:
                wait_until(
                    lambda: run("sinfo", "--noheader", "--format=%T").strip() == "idle", "Slurm to start"
                )
                yield run
            finally:
                pool.stop_if_running()
