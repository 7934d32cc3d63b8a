"""One run: users submit, faults strike, the pool drains, and the evidence is judged."""

import contextlib
import errno
import itertools
import random
import re
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from chaos import evidence, faults, verdict, workload
from chaos.hosts import remove_cgroups, start_hosts

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.rpc.connect import connect

# A fault waits this long at least, and at most for the jobs to catch up with it.
_GAP_S = (0.25, 3.0)
# Submits run ahead of the faults by this share of the whole.
_LEAD = 0.1
_STALL_S = 180
_MAX_SHOWN = 30
_FULL_DISK = re.compile(r"No space left|disk is full")
_EXCEPTION = re.compile(r"(?:^|\| |:\d\d )([\w.]+(?:Error|Exception)\b.*)", re.MULTILINE)


class Storm:
    def __init__(self, folder, options):
        self._folder, self._options = folder, options
        self._record = folder / "record"
        self._record.touch()
        self._hosts, self._submissions, self._faults, self._problems = [], [], [], []
        self._struck = self._ends = self._record_offset = self._jobs = self._reruns = 0
        self._held = set()
        self._is_over = threading.Event()

    def run(self):
        """Returns the exit status."""
        began = faults.now()
        try:
            start_hosts(self._folder, self._options, self._hosts)
            self._rage()
            self._judge()
        except Exception as error:
            self._problems.append(f"the run broke off: {error!r}")
            raise
        finally:
            self._stop()
            self._report(faults.now() - began)
        return int(bool(self._problems))

    @property
    def _submit_hosts(self):
        return [host for host in self._hosts if "schedd" in host.daemons]

    def _rage(self):
        # Threads start only when needed, and a fault must never wait for one.
        with ThreadPoolExecutor(max_workers=1000) as threads:
            try:
                keepers = [threads.submit(self._release_holds, host) for host in self._submit_hosts]
                user = threads.submit(self._submit_all)
                for task in [*self._strike_all(threads), user]:
                    task.result()
                self._drain()
            finally:
                self._is_over.set()
        for task in keepers:
            task.result()

    def _submit_all(self):
        chance = random.Random(f"jobs {self._options.seed}")
        orders = workload.orders(chance, self._options)
        for number, (order, host) in enumerate(zip(orders, itertools.cycle(self._submit_hosts))):
            while self._struck < (number / len(orders) - _LEAD) * self._options.faults:
                if self._is_over.wait(0.05):
                    return
            deadline = faults.now() + _STALL_S
            for attempt in itertools.count():
                self._submissions.append(workload.submit(order, f"s{number}t{attempt}", host, self._record))
                if self._submissions[-1].is_acknowledged or self._is_over.wait(0.5):
                    break
                assert faults.now() < deadline, f"{host.name} takes no jobs"

    def _strike_all(self, threads):
        options, hosts = self._options, {host.name: host for host in self._hosts}
        plan = faults.plan(random.Random(f"faults {options.seed}"), self._hosts, options)
        latest, tasks = {}, []
        while self._struck < options.faults:
            time.sleep(_GAP_S[0])
            deadline = faults.now() + _GAP_S[1]
            due = max(1, options.jobs * (self._struck / options.faults - _LEAD))
            while self._count_ends() < due and faults.now() < deadline:
                time.sleep(0.02)
            fault = next(plan)
            target = fault.kind, fault.host, fault.daemon
            if target not in latest or latest[target].done():
                is_settled = threading.Event()
                latest[target] = threads.submit(self._strike, fault, hosts[fault.host], is_settled)
                tasks.append(latest[target])
                is_settled.wait()
            if any(task.done() and task.exception() for task in latest.values()):
                self._is_over.set()
                break
        return tasks

    def _strike(self, fault, host, is_settled):
        start = faults.now()

        def begun():
            self._struck += 1
            if self._struck % 25 == 0:
                print(f"{self._struck} faults, {self._ends:,} runs ended", flush=True)
            is_settled.set()

        try:
            faults.inflict(fault, host, begun)
        finally:
            if is_settled.is_set():
                self._faults.append(fault._replace(start=start, end=faults.now()))
            is_settled.set()

    def _count_ends(self):
        with open(self._record, "rb") as record:
            record.seek(self._record_offset)
            added = record.read()
        self._record_offset += len(added)
        self._ends += added.count(b"end ")
        return self._ends

    def _release_holds(self, host):
        """Release held jobs. Only a full disk or the owner may have held one."""
        while not self._is_over.wait(2):
            held = _ask_queue(host, "JobStatus == 5") or {}
            for job_id, job in held.items():
                if job["HoldReasonCode"] == HoldCode.USER_REQUEST:
                    continue
                self._held.add((host.name, job_id))
                if job.get("HoldReasonSubCode") != errno.ENOSPC and not _FULL_DISK.search(job["HoldReason"]):
                    self._problems.append(f"job {job_id} of {host.name} was held: {job['HoldReason']}")
            if held:
                host.run("pyrelease", *held, status=None)

    def _drain(self):
        """With the faults over, every job must finish, and every event reach its log."""
        ends, deadline = None, 0
        for host in self._submit_hosts:
            while (left := _ask_queue(host, "true", limit=5)) != {}:
                if ends != self._count_ends():
                    ends, deadline = self._ends, faults.now() + _STALL_S
                if faults.now() > deadline:
                    self._problems.append(f"the queue of {host.name} stands still: {left}")
                    return
                time.sleep(0.2)

    def _judge(self):
        histories = {host.name: evidence.read_history(host) for host in self._submit_hosts}
        self._await_tidy_hosts()
        # A stop returns once the user logs are written.
        for host in reversed(self._hosts):
            host.run("pymaster", "stop")
            self._problems += [f"{host.name} left the process {each}" for each in host.processes()]
            self._problems += _own_failures(host)
        runs = evidence.read_runs(self._record)
        for each in self._submissions:
            history = histories[each.host]
            jobs = evidence.read_jobs(each, self._folder / each.host / "work" / each.name, runs, history)
            managers = history.get(each.name, [])
            self._problems += verdict.judge_submission(
                each, jobs, managers, self._faults, self._options.lease
            )
        self._jobs, self._reruns = len(runs), sum(map(len, runs.values())) - len(runs)

    def _await_tidy_hosts(self):
        deadline = faults.now() + 3 * self._options.lease + 30
        while (
            litter := [path for host in self._hosts for path in _litter(host)]
        ) and faults.now() < deadline:
            time.sleep(0.2)
        self._problems += [f"{path} was left behind" for path in litter]

    def _stop(self):
        for host in reversed(self._hosts):
            try:
                with host.entered():
                    host.close()
            except Exception as error:
                self._problems.append(f"{host.name} did not stop: {error!r}")
        self._problems += [f"the cgroup {path} was left behind" for path in remove_cgroups(self._folder)]

    def _report(self, seconds):
        problems = list(dict.fromkeys(self._problems))
        print(*problems[:_MAX_SHOWN], sep="\n", end="\n" * bool(problems))
        if problems:
            self._save_evidence(problems)
        kinds = Counter(fault.kind for fault in self._faults)
        dags = sum(each.is_dag and each.is_acknowledged for each in self._submissions)
        by_kind = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        print(
            f"{self._jobs:,} jobs with the nodes of {dags} DAGs on {len(self._hosts)} hosts, "
            f"{kinds.total()} faults ({by_kind}), {self._reruns} reruns, {len(self._held)} held, "
            f"{seconds:.0f} s, seed {self._options.seed}: {len(problems)} disagreements"
        )

    def _save_evidence(self, problems):
        folder = self._options.evidence / time.strftime(f"%Y%m%d-%H%M%S-seed-{self._options.seed}")
        folder.mkdir(parents=True)
        shutil.copy(self._record, folder)
        in_order = sorted(self._faults, key=lambda fault: fault.start)
        heading = f"Add {time.time() - faults.now():.2f} to these times for seconds since 1970."
        for name, lines in (("disagreements", problems), ("faults", [heading, *in_order])):
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        for host in self._hosts:
            host.save_evidence(folder)
        print(f"The record, the faults and each host's logs and queue are in {folder}")


def _ask_queue(host, constraint, limit=500):
    """Jobs by id, or None if the schedd does not answer."""
    names = [
        "ClusterId",
        "ProcId",
        "JobStatus",
        "HoldReason",
        "HoldReasonCode",
        "HoldReasonSubCode",
        "ChaosName",
    ]
    with contextlib.suppress(UserError), host.entered(), connect(host.home, "schedd") as schedd:
        page = schedd.ask(QueryJobs(Selection(constraint=constraint), projection=names, limit=limit))
        return {f"{job['ClusterId']}.{job['ProcId']}": job.flat() for job in page.jobs}
    return None


def _litter(host):
    sandboxes = host.home.execute_folder.iterdir()
    return [*sandboxes, *host.work.glob("*/.pybatchd-draft-*")]


def _own_failures(host):
    """A daemon may die of our signals or of a full disk, and of nothing else."""
    for path in [*host.home.log_folder.glob("*.stderr"), *host.work.glob("*/*.dagman.out")]:
        for failure in _EXCEPTION.findall(path.read_text("utf-8", "replace").partition("Traceback")[2]):
            if not _FULL_DISK.search(failure):
                yield f"{path.name} of {host.name} has a traceback: {failure}"
