"""Playing the controller of a real starter, and the schedd of a real shadow."""

import collections
import contextlib
import itertools
import socket
import threading

import psutil

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.platform.process_tracking import clear_leftover_jobs
from pybatchd.common.protocol.messages.runs import (
    BundledRun,
    BundlesHere,
    JobKind,
    RunEnded,
    RunsEnded,
    RunStarted,
    StartBundle,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.messages.shadow import BundleChecked, CheckBundle, CheckRun, RunChecked
from pybatchd.common.protocol.roles import Role
from support.peers import dial_as
from support.waiting import wait_until

Returned = collections.namedtuple("Returned", "run")
SLOT = {"Name": "slot1_1@host", "Cpus": 2, "Memory": 128, "MachineResources": "Cpus Memory Disk"}


def ticket_of(run):
    return f"ticket of {run}"


def _bundle_of(run):
    """Return `bundle-7` for `run-7.2`."""
    return run.replace("run", "bundle").partition(".")[0]


def bundle_of_one(run, job_id, job, lease_s=600.0, transfer=False, **fields):
    """Return an announced bundle that has the name of its one run."""
    runs = [BundledRun(run, job_id, 0, ClassAd())]
    return StartBundle(run, [JobKind(run, job)], runs, lease_s, transfer, is_announced=True, **fields)


class PlayedSchedd:
    """Answers the shadow's questions from `jobs`, by run. With `gate` cleared it keeps the shadow waiting."""

    def __init__(self, home, jobs):
        self.asked = []
        self.gate = threading.Event()
        self.gate.set()
        self._jobs = jobs
        self._peer = dial_as(Role.SCHEDD, home, Role.SHADOW)
        self._peer.socket.settimeout(None)
        threading.Thread(target=self._answer, daemon=True).start()

    def _job_for(self, check):
        is_right = check.ticket in (ticket_of(check.run), ticket_of(_bundle_of(check.run)))
        return self._jobs.get(check.run) if is_right else None

    def _check_bundle(self, check):
        is_right = check.ticket == ticket_of(check.bundle)
        jobs = {
            run: job for run, job in list(self._jobs.items()) if is_right and _bundle_of(run) == check.bundle
        }
        kinds = [JobKind(run, ClassAd(job.flat())) for run, job in jobs.items()]
        runs = [BundledRun(run, "", kind, ClassAd()) for kind, run in enumerate(jobs)]
        return BundleChecked(check.bundle, list(jobs), *((kinds, runs) if check.wants_ads else ()))

    def _answer(self):
        with self._peer, contextlib.suppress(OSError):
            while (message := self._peer.receive()) is not None:
                if isinstance(message, CheckRun):
                    self.asked.append(message.run)
                    self.gate.wait()
                    self._peer.send(RunChecked(message.run, self._job_for(message)))
                elif isinstance(message, CheckBundle):
                    self.asked.append(message.bundle)
                    self.gate.wait()
                    self._peer.send(self._check_bundle(message))


class Bench:
    """A real starter with its startd played, and on request a real shadow."""

    def __init__(self, pool):
        self.pool = pool
        self.jobs = {}
        self.starter = self.startd = self.schedd = None
        self._numbers = itertools.count(1)
        self._heard = []

    def start_starter(self, config=""):
        self.pool.configure(config)
        self.starter = self.pool.start_alone("starter")
        return self.connect()

    def start_shadow(self):
        self.pool.start_alone("shadow")
        self.schedd = PlayedSchedd(self.pool.home, self.jobs)

    def connect(self):
        if self.startd:
            self.startd.socket.close()
        self._heard.clear()
        self.startd = dial_as(Role.STARTD, self.pool.home, Role.STARTER)
        self.startd.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.startd.expect(BundlesHere)

    def launch(
        self, script=None, transfer=False, lease_s=600.0, slot=SLOT, claim="claim", user="", **attributes
    ):
        """Start a run of a shell script, or of `Cmd`, and return its name."""
        number = next(self._numbers)
        if script is not None:
            attributes["Cmd"] = str(self.pool.write(f"job{number}.sh", f"#!/bin/sh\n{script}\n"))
        job = ClassAd({"ClusterId": number, "ProcId": 0, "Iwd": str(self.pool.work), **attributes})
        run = f"run-{number}"
        self.jobs[run] = job
        slot = slot and ClassAd(slot)
        self.startd.send(
            bundle_of_one(
                run,
                f"{number}.0",
                job,
                lease_s,
                transfer,
                claim=claim,
                user=user,
                slot=slot,
                ticket=ticket_of(run),
            )
        )
        return run

    def launch_bundle(self, scripts, transfer=False, after="", **attributes):
        """Start a bundle with a run for each line of shell. Return its name and the names of its runs."""
        number = next(self._numbers)
        name = f"bundle-{number}"
        shared = {
            "ClusterId": number,
            "Cmd": "/bin/sh",
            "TransferExecutable": False,
            "Iwd": str(self.pool.work),
        }
        runs = [
            BundledRun(
                f"run-{number}.{proc}",
                f"{number}.{proc}",
                0,
                ClassAd({"ProcId": proc, "Arguments": join_arguments(["-c", script])}),
            )
            for proc, script in enumerate(scripts)
        ]
        ad = ClassAd(shared | attributes)
        kinds = [JobKind(str(ad["ClusterId"]), ad)]
        start = StartBundle(
            name,
            kinds,
            runs,
            600.0,
            transfer,
            claim="claim",
            after=after,
            slot=ClassAd(SLOT),
            ticket=ticket_of(name),
        )
        self.jobs |= {run.run: start.ad_of(run) for run in runs}
        self.startd.send(start)
        return name, [run.run for run in runs]

    def fate(self, run):
        """Return the run's result, or None if it is returned."""
        message = self.heard((RunEnded, Returned), run)
        return message if isinstance(message, RunEnded) else None

    def _receive(self):
        message = self.startd.receive()
        is_results = isinstance(message, RunsEnded)
        self._heard += [*message.ended, *map(Returned, message.returned)] if is_results else [message]

    def heard(self, kind, run, condition=lambda message: True):
        """The first such message about the run, whether it has come already or not."""
        index = 0
        while True:
            if index == len(self._heard):
                self._receive()
            message = self._heard[index]
            assert message is not None, "the starter hung up"
            if isinstance(message, kind) and message.run == run and condition(message):
                return message
            has_ended = isinstance(message, RunEnded) and message.run == run
            assert not has_ended, f"no {kind} came before {message}"
            index += 1

    def started(self, run):
        return self.heard(RunStarted, run)

    def ended(self, run):
        return self.heard(RunEnded, run)

    def run(self, script=None, **options):
        return self.ended(self.launch(script, **options))

    def stop(self, run, cause=StopCause.VACATE, grace_s=600.0):
        self.startd.send(StopRun(run, cause, grace_s, "as the test asked"))
        return self.ended(run)

    def wait_for_text(self, name):
        return wait_until(lambda: (text := self.pool.read(name)).endswith("\n") and text, f"a line in {name}")

    def process_in(self, name):
        """The process whose pid a job writes to that file."""
        return psutil.Process(int(self.wait_for_text(name)))

    def close(self):
        if self.startd:
            self.startd.socket.close()
        if self.schedd:
            self.schedd.gate.set()
        if self.starter:
            self.starter.terminate()
            self.starter.wait()
        clear_leftover_jobs(self.pool.home)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
