"""Prometheus metrics. The daemons keep the counts, so a restart of pyweb resets none."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString
from starlette.responses import Response

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.statistics import BOUNDS_S, read_histogram
from pybatchd.hosts.daemon_rows import daemon_rows
from pybatchd.web.health import full_name
from pybatchd.web.pool_client import PoolClient

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each row has the metric's name, the attribute in the daemon's ad, and the help text.
_Table = Sequence[tuple[str, str, str]]
_SCHEDD_COUNTERS = (
    ("jobs_submitted", "JobsSubmitted", "Jobs submitted."),
    ("jobs_started", "JobsStarted", "Runs whose program started."),
    ("jobs_restarted", "JobsRestarted", "Starts other than a job's first."),
    ("jobs_completed", "JobsCompleted", "Jobs that completed, with any exit status."),
    (
        "jobs_failed",
        "JobsFailed",
        "Jobs that completed by a signal or with a status other than 0 or their success_exit_code.",
    ),
)
_SCHEDD_HISTOGRAMS = (
    ("job_wait_seconds", "JobWait", "From a job's submission to its first start."),
    ("job_start_seconds", "JobStart", "From handing a job to a slot to its start, with input transfer."),
)
_NEGOTIATOR_COUNTERS = (
    ("matches", "Matches", "Matches proposed to machines."),
    ("matches_failed", "MatchesFailed", "Matches that were refused or timed out."),
    ("negotiation_rounds", "Rounds", "Rounds of matching."),
)
_NEGOTIATOR_HISTOGRAMS = (("match_seconds", "Match", "From proposing a match to learning of its claim."),)
_RESOURCES = (
    ("cpus", "Cpus", 1, "Cores"),
    ("memory_bytes", "Memory", 2**20, "Memory"),
    ("gpus", "GPUs", 1, "GPUs"),
)
_JOB_COUNTS = {state: f"{state.title()}Jobs" for state in ("idle", "running", "suspended", "held")}
_SLOT_NAMES = ("Machine", "State", "Cpus", "Memory", "GPUs", "Absent")
_SLOT_STATES = ("Owner", "Unclaimed", "Claimed", "Preempting", "Drained")


class _Scrape:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def scrape(pool: PoolClient) -> Response:
    """Return the metrics. If the collector is down its figures are left out, since zero would be false."""
    of_pool: list[Metric] = []
    with contextlib.suppress(UserError, OSError):
        slots = [slot for slot in pool.ads("Machine", _SLOT_NAMES) if not slot.boolean("Absent")]
        negotiators = pool.ads("Negotiator")
        matching = _statistics("negotiator", negotiators, _NEGOTIATOR_COUNTERS, _NEGOTIATOR_HISTOGRAMS)
        of_pool = [*_slots(slots), *_queue(pool), *matching]
    up = GaugeMetricFamily("pybatchd_up", "Whether the pool's collector answered.", int(bool(of_pool)))
    return Response(generate_latest(_Scrape([up, *of_pool, *_daemons(pool)])), media_type=_CONTENT_TYPE)


def _slots(slots: Sequence[ClassAd]) -> Iterator[Metric]:
    by_state = GaugeMetricFamily("pybatchd_slots", "Slots by state.", labels=["state"])
    counts = Counter(slot.string("State") for slot in slots)
    for state in _SLOT_STATES:
        by_state.add_metric([state.lower()], counts[state])
    yield by_state
    yield GaugeMetricFamily("pybatchd_machines", "Machines.", len({slot.string("Machine") for slot in slots}))
    for name, attribute, unit, title in _RESOURCES:
        family = GaugeMetricFamily(f"pybatchd_{name}", f"{title} in all slots.", labels=["state"])
        total = sum(slot.integer(attribute) for slot in slots)
        used = sum(
            slot.integer(attribute) for slot in slots if slot.string("State") in ("Claimed", "Preempting")
        )
        family.add_metric(["claimed"], used * unit)
        family.add_metric(["unclaimed"], (total - used) * unit)
        yield family


def _queue(pool: PoolClient) -> Iterator[Metric]:
    schedds = pool.ads("Scheduler")
    jobs = GaugeMetricFamily("pybatchd_jobs", "Jobs in the queue.", labels=["schedd", "status"])
    for ad in schedds:
        for status, name in _JOB_COUNTS.items():
            jobs.add_metric([_label(ad), status], ad.integer(f"Total{name}"))
    yield jobs
    own = GaugeMetricFamily(
        "pybatchd_submitter_jobs",
        "A submitter's jobs in the queue.",
        labels=["schedd", "submitter", "status"],
    )
    for ad in pool.ads("Submitter", ["Name", "ScheddName", *_JOB_COUNTS.values()]):
        for status, name in _JOB_COUNTS.items():
            own.add_metric([_label(ad, "ScheddName"), _label(ad), status], ad.integer(name))
    yield own
    yield from _statistics("schedd", schedds, _SCHEDD_COUNTERS, _SCHEDD_HISTOGRAMS)


def _statistics(
    daemon: str, ads: Sequence[ClassAd], counters: _Table, histograms: _Table
) -> Iterator[Metric]:
    for name, attribute, meaning in counters:
        counter = CounterMetricFamily(f"pybatchd_{name}", meaning, labels=[daemon])
        for ad in ads:
            counter.add_metric([_label(ad)], ad.integer(attribute))
        yield counter
    bounds = [*map(floatToGoString, BOUNDS_S), "+Inf"]
    for name, attribute, meaning in histograms:
        histogram = HistogramMetricFamily(f"pybatchd_{name}", meaning, labels=[daemon])
        for ad in ads:
            counts, total_s = read_histogram(ad, attribute)
            histogram.add_metric([_label(ad)], list(zip(bounds, accumulate(counts), strict=True)), total_s)
        yield histogram


def _daemons(pool: PoolClient) -> Iterator[Metric]:
    up = GaugeMetricFamily("pybatchd_daemon_up", "Whether a daemon of this host runs.", labels=["daemon"])
    restarts = CounterMetricFamily("pybatchd_daemon_restarts", "Restarts by the master.", labels=["daemon"])
    with contextlib.suppress(OSError):
        for row in (each for each in daemon_rows(pool.home) if each.name != "dagman"):
            up.add_metric([full_name(row)], int(row.state == "running"))
            restarts.add_metric([full_name(row)], row.restarts)
    yield from (up, restarts)


def _label(ad: ClassAd, name: str = "Name") -> str:
    return ad.string(name).encode(errors="backslashreplace").decode()
