"""Runs Slurm's commands, on this host or behind a prefix such as `ssh login`.

Each call is a script on the input of `bash`. So no word passes through a remote shell's command line, the
same quoting is right for any prefix, and no token shows in a list of processes.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from pybatchd.common.base.durations import parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.overflow.core import Cancel, Phase, SlurmJob
from pybatchd.overflow.records import AllocationSpec
from pybatchd.overflow.sbatch_options import excluded_nodes, may_bend_time_limit

WORKER_MODULE = "pybatchd.overflow.worker"
# From JOB STATE CODES in squeue's manual. Any other state is taken for a job that has its node.
_PHASES = {
    state: phase
    for phase, states in {
        Phase.WAITING: "PENDING CONFIGURING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
        Phase.ENDING: "COMPLETING STAGE_OUT",
        Phase.ENDED: "COMPLETED CANCELLED TIMEOUT PREEMPTED REVOKED",
        Phase.FAILED: "FAILED NODE_FAIL BOOT_FAIL OUT_OF_MEMORY DEADLINE",
    }.items()
    for state in states.split()
}
_OUTPUT_FOLDER = '"$HOME"/.pybatchd-overflow'
# These variables would hide workers from us, or change what is submitted.
_PREAMBLE = 'unset "${!SQUEUE_@}" "${!SCANCEL_@}" SBATCH_ARRAY_INX SBATCH_WAIT SBATCH_CLUSTERS; cd'
_POOLS_OWN = ("_CONDOR_", "_PYBATCHD_", "PYBATCHD_HOME", "PYBATCHD_OWNER", "CONDOR_ID")
# These markers surround a script's output, since a login may print text of its own.
_BEGIN, _END = "pyoverflow-begin", "pyoverflow-end"
_EMPTY_JOB = "#!/bin/bash\n"


class SlurmError(UserError):
    def __init__(self, words: str, is_certain: bool, status: int | None = None) -> None:
        """`is_certain` says that the command is known to have done nothing. `status` is its exit status."""
        super().__init__(words)
        self.is_certain = is_certain
        self.status = status


class Slurm:
    def __init__(self, spec: AllocationSpec, environment: Mapping[str, str]) -> None:
        self._spec = spec
        self._environment = {key: text for key, text in environment.items() if not key.startswith(_POOLS_OWN)}

    def check(self) -> None:
        """Raise UserError unless Slurm would accept a worker and can list its jobs."""
        for flag, hook in (("start-hook", self._spec.start_hook), ("stop-hook", self._spec.stop_hook)):
            if hook:
                self._run(f"bash -n -c {shlex.quote(hook)} {flag}")
        self._run(self._sbatch(self._spec.party, _EMPTY_JOB, is_test=True))
        if self._succeeds(self._sbatch(self._spec.party, None, is_test=True)):
            raise UserError("the sbatch options name a script to run.", "Give only options after --.")
        self.list_jobs()
        if not may_bend_time_limit(self._spec.sbatch_options):
            self._check_partitions_limit()

    def has_pybatchd(self) -> bool:
        return self._succeeds(shlex.join([self._spec.python, "-P", "-c", f"import {WORKER_MODULE}"]))

    def submit(self, name: str, worker_spec: str, avoid: Sequence[str]) -> str:
        """Submit a worker, and return its job id if sbatch gave one.

        The nodes in `avoid` are excluded only if other nodes could run it.
        """
        if avoid and not self._succeeds(self._sbatch(name, _EMPTY_JOB, avoid, is_test=True)):
            avoid = []
        sbatch = self._sbatch(name, worker_script(self._spec, worker_spec), avoid)
        printed = self._run(f"mkdir -p -m 700 {_OUTPUT_FOLDER} && {sbatch}")
        return "".join(re.findall(r"^(\d+)(?:;.*)?$", printed, re.MULTILINE)[-1:])

    def list_jobs(self) -> list[SlurmJob]:
        printed = self._run("squeue --me --all --noheader --states=all '--format=%i|%j|%T|%B|%r'")
        pattern = rf"^(\d+)\|({re.escape(self._spec.party)}-\d+)\|(\w+)\|([^|\n]*)\|(.*)$"
        return [
            SlurmJob(
                number,
                name,
                _PHASES.get(state, Phase.RUNNING),
                node if re.fullmatch(r"[\w.-]+", node) else "",
                state if reason in ("", "None") else f"{state} ({reason})",
            )
            for number, name, state, node, reason in re.findall(pattern, printed, re.MULTILINE)
        ]

    def cancel(self, cancels: Sequence[Cancel]) -> None:
        """Cancel workers by name, since no later job can have the same name."""
        lines = [
            f"scancel --me --name={shlex.quote(name)}{' --state=PENDING' * only_if_queued} || failed=1"
            for name, only_if_queued in cancels
        ]
        self._run("\n".join(["failed=", *lines, 'test -z "$failed"']))

    def take_output(self, name: str) -> str:
        """Return the last lines that a worker printed, and delete its output file."""
        path = f"{_OUTPUT_FOLDER}/{shlex.quote(name)}.out"
        return _one_line(self._run(f"tail -n 4 {path} | tail -c 700; rm -f {path}"))

    def _check_partitions_limit(self) -> None:
        """Refuse a time limit above the partition's. sbatch may accept the job and never start it."""
        forecast = self._run(f"{{ {self._sbatch(self._spec.party, _EMPTY_JOB, is_test=True)}\n}} 2>&1")
        for partition in re.findall(r" in partition (\S+)$", forecast, re.MULTILINE):
            sinfo = f"sinfo --noheader --partition={shlex.quote(partition)} --format=%l || :"
            limit = self._run(sinfo).strip()
            if (limit_s := parse_time(limit)) is not None and limit_s < self._spec.time_limit_s:
                problem = f"workers would stay PENDING (PartitionTimeLimit): {partition} allows only {limit}."
                raise UserError(problem, "Give a shorter --time-limit, or another --partition after --.")

    def _sbatch(self, name: str, script: str | None, avoid: Sequence[str] = (), is_test: bool = False) -> str:
        """Return the sbatch command.

        The last of a repeated option wins, so the user's options can override only --output.
        """
        options = self._spec.sbatch_options
        fixed = [f"--job-name={name}", f"--time={self._spec.time_limit_s // 60}", "--nodes=1", "--no-requeue"]
        if avoid:
            fixed.append(f"--exclude={','.join([*excluded_nodes(options), *avoid])}")
        first = f"sbatch {'--test-only' if is_test else '--parsable'} --output={_OUTPUT_FOLDER}/%x.out"
        return f"{first} {shlex.join([*options, *fixed])} {_as_input(script) if script else '</dev/null'}"

    def _succeeds(self, commands: str) -> bool:
        try:
            self._run(commands)
        except SlurmError:
            return False
        return True

    def _run(self, commands: str) -> str:
        script = f"{_PREAMBLE}\necho {_BEGIN}\n{{\n{commands}\n}} </dev/null\necho {_END} $?\n"
        printed, complaint = self._call(script)
        found = re.search(rf"{_BEGIN}\n(.*){_END} (\d+)$", printed, re.DOTALL | re.MULTILINE)
        if found is None:
            way = shlex.join([*self._spec.via, "bash"])
            raise SlurmError(complaint or f"`{way}` did not run the commands on its input", is_certain=False)
        if found[2] != "0":
            # sbatch can give up on an answer to a request that the controller goes on to grant.
            is_lost = re.search("timed out|zero bytes|receive failure", complaint, re.IGNORECASE)
            is_certain = int(found[2]) not in range(129, 255) and not is_lost
            raise SlurmError(
                complaint or f"Slurm's command ended with status {found[2]}", is_certain, int(found[2])
            )
        return found[1]

    def _call(self, script: str) -> tuple[str, str]:
        command, timeout_s = [*self._spec.via, "bash"], self._spec.pace.command_timeout_s
        # Output goes to files, because a background connection of ssh would keep a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                subprocess.run(
                    command,
                    input=os.fsencode(script),
                    stdout=output,
                    stderr=errors,
                    env=self._environment,
                    timeout=timeout_s,
                    # Without a terminal, a password prompt fails now, and not later when nobody is watching.
                    start_new_session=True,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise SlurmError(f"Slurm did not answer within {timeout_s:g} s", is_certain=False) from None
            except OSError as error:
                raise SlurmError(f"{command[0]} cannot be run: {error.strerror}", is_certain=True) from None
            output.seek(0)
            errors.seek(0)
            return output.read().decode(errors="replace"), _one_line(errors.read().decode(errors="replace"))


def worker_script(spec: AllocationSpec, worker_spec: str) -> str:
    """Return the batch script. The hooks run in its shell, so the worker gets what they export."""
    lines = [
        "#!/bin/bash",
        # The shell outlives SIGTERM, to run the stop hook once the worker has ended.
        "trap : TERM",
        f"trap {shlex.quote(spec.stop_hook or ':')} EXIT",
        f"eval {shlex.quote(spec.start_hook)} ||",
        '    { echo "The start hook ended with status $?." >&2; exit 1; }',
        f'{shlex.quote(spec.python)} -P -m {WORKER_MODULE} "$SECONDS" {_as_input(worker_spec)}',
    ]
    return "\n".join(lines)


def parse_time(text: str) -> float | None:
    """Parse Slurm's `[days-][hours:]minutes:seconds`. Words such as UNLIMITED give None."""
    return parse_duration(text if text.count(":") == 2 else f"0:{text.strip()}")


def _as_input(text: str) -> str:
    end = f"END_{os.urandom(8).hex()}"
    return f"<<'{end}'\n{text}\n{end}"


def _one_line(text: str) -> str:
    return " / ".join(filter(None, map(str.strip, text.splitlines())))
