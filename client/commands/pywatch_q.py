"""Follows batches and DAGs until they end."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from pybatchd.commands.views.watched_batches import ATTRIBUTES, Watched, WatchedBatch
from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.platform.account import account_name
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.batches import is_service
from pybatchd.jobs.schedd_client import IDS_PER_REQUEST, MAX_WAIT_S, ScheddClient, id_of
from pybatchd.jobs.selection import read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.progress import Bar, Bars, is_terminal
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pywatch_q",
    "[options] [CLUSTER | OWNER]...",
    "Show the progress of batches and DAGs until they end: by default, all of yours that are queued now.\n"
    "If none is queued, judge the cluster that ended last.\n"
    "Exits with 0 if all succeeded, 2 if any failed or was removed, and 3 if history lacks an outcome.",
    "pysubmit job.sub && pywatch_q\npywatch_q -fail-fast 12 13",
    [
        Flag("batch-name", "only the batch of this name; may be repeated", "NAME"),
        Flag("allusers", "everyone's jobs"),
        Flag("fail-fast", "exit with 2 as soon as a job or node fails or is held"),
        Flag("interval", "refresh this often, by default every second", "TIME"),
        *TARGET_FLAGS,
    ],
)

_FAILED, _UNKNOWN = 2, 3
_TROUBLE_STATES = ("failed", "removed", "skipped", "held", "unknown")
_ACTIVE_STATES = ("running", "idle", "suspended")
_HISTORY_PAGE = 100


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_watch, argv)


def _watch(arguments: Arguments) -> int:
    interval_s = parse_duration_flag(arguments.value("interval") or "1", "interval")
    with ScheddClient(target_from(arguments)) as client, Bars(sys.stdout, stay=True) as bars:
        watcher = _Watcher(client, arguments)
        batches, printed = watcher.watched.batches, dict[WatchedBatch, str]()
        if not batches:
            print("No jobs are queued, and none has ended.")
        while batches:
            watcher.look()
            if is_terminal(sys.stdout):
                bars.draw(_bars(batches, client))
            else:
                _print_changes(batches, printed)
            if arguments.has("fail-fast") and any(map(_has_trouble, batches)):
                return _FAILED
            if not watcher.watched.live:
                break
            watcher.wait(interval_s)
    results = {batch.result for batch in batches}
    return _FAILED if "failed" in results else _UNKNOWN if "ended" in results else 0


class _Watcher:
    """Polls the schedd. A poll reads only summaries and the jobs that have just ended, so it is cheap."""

    def __init__(self, client: ScheddClient, arguments: Arguments) -> None:
        self._client = client
        self._just_ended: list[str] = []
        self._newest_in_history = next(map(id_of, self._history()), None)
        self.watched = Watched(self._first_ads(arguments))
        for start in range(0, len(live := self.watched.live), IDS_PER_REQUEST):
            selection = Selection([str(cluster.id) for cluster in live[start : start + IDS_PER_REQUEST]])
            self.watched.see_outcomes(client.ads(selection, ATTRIBUTES, history=True))
        self.wait(0)

    def wait(self, interval_s: float) -> None:
        """Wait for the interval, or until the last cluster ends."""
        deadline = time.monotonic() + interval_s
        while True:
            ids = [str(cluster.id) for cluster in self.watched.live[:IDS_PER_REQUEST]]
            timeout_s = min(max(0.0, deadline - time.monotonic()), MAX_WAIT_S)
            settled = self._client.ask(AwaitJobs(ids, timeout_s, past_holds=True)).settled
            for ended in settled:
                self.watched.clusters[int(ended)].has_ended = True
                self._just_ended.append(ended)
            if timeout_s < MAX_WAIT_S or len(settled) == len(ids):
                return

    def look(self) -> None:
        """Read the jobs that have ended since the last call, and a summary of those in the queue."""
        # Jobs that leave_in_queue keeps have ended, but are not in history.
        if self._just_ended:
            self.watched.see_outcomes(self._client.ads(Selection(self._just_ended), ATTRIBUTES))
            self._just_ended = []
        self.watched.see_outcomes(self._new_in_history())
        live = self.watched.live
        # The ids of a DAG's nodes are unknown, so its owner's jobs are read.
        owners = sorted({cluster.ad.string("Owner") for cluster in live if cluster.is_dag})
        selection = Selection([str(cluster.id) for cluster in live], owners)
        self.watched.see_queue(self._client.ads(selection, ATTRIBUTES, summary=True) if live else ())

    def _first_ads(self, arguments: Arguments) -> list[ClassAd]:
        selection = read_selection(arguments, arguments.words)
        if job := next((each for each in selection.ids if "." in each), None):
            raise UserError(f"{job} is no whole cluster.", f"Name its cluster, {job.partition('.')[0]}.")
        if selection == Selection() and not arguments.has("allusers"):
            selection = Selection(owners=[account_name()])
        queued = self._client.ads(selection, ATTRIBUTES, summary=True)
        # A service job never ends by itself.
        ads = [ad for ad in queued if not is_service(ad) or str(ad.integer("ClusterId")) in selection.ids]
        for cluster in sorted(set(selection.ids) - {str(ad.integer("ClusterId")) for ad in ads}):
            if not (past := list(self._client.ads(Selection([cluster]), ATTRIBUTES, history=True, limit=1))):
                raise UserError(f"cluster {cluster} is in neither the queue nor the history.", "See `pyq`.")
            ads += past
        names = arguments.values("batch-name")
        if not ads and not names:
            ads = self._last_to_end(selection)
        present = {ad.string(name) for ad in ads for name in ("Owner", "User")}
        for owner in (owner for owner in selection.owners if owner not in present and arguments.words):
            if not self._last_to_end(Selection(owners=[owner])):
                raise UserError(
                    f'"{owner}" is no cluster, and owns no job.', "For a batch's name, use -batch-name."
                )
        if missing := sorted(set(names) - {ad.string("JobBatchName") for ad in ads}):
            raise UserError(f'no batch "{missing[0]}" is queued.', "If it has ended, give its clusters.")
        return [ad for ad in ads if not names or ad.string("JobBatchName") in names]

    def _last_to_end(self, selection: Selection) -> list[ClassAd]:
        """Return the last job to end. In `pysubmit job.sub && pywatch_q`, a job may already have failed."""
        past = self._client.ads(selection, ATTRIBUTES, history=True, page_size=_HISTORY_PAGE)
        return list(islice((ad for ad in past if not is_service(ad)), 1))

    def _history(self) -> Iterator[ClassAd]:
        return self._client.ads(Selection(), ATTRIBUTES, history=True, page_size=_HISTORY_PAGE)

    def _new_in_history(self) -> Iterator[ClassAd]:
        known = self._newest_in_history
        for index, ad in enumerate(takewhile(lambda ad: id_of(ad) != known, self._history())):
            if not index:
                self._newest_in_history = id_of(ad)
            yield ad


def _has_trouble(batch: WatchedBatch) -> bool:
    counts = batch.counts()
    return batch.result == "failed" or bool(counts["failed"] or counts["removed"] or counts["held"])


def _words(batch: WatchedBatch, names: Sequence[str]) -> list[str]:
    counts = batch.counts()
    return [f"{counts[name]} {name}" for name in names if counts[name]]


def _bars(batches: list[WatchedBatch], client: ScheddClient) -> dict[object, Bar]:
    samples = {batch: batch.job_to_explain() for batch in batches}
    whys = client.reasons([job for job in samples.values() if job])
    bars: dict[object, Bar] = {}
    # Unfinished batches come first, in case not all bars fit the screen.
    for batch in sorted(batches, key=lambda batch: bool(batch.result)):
        counts, why = batch.counts(), whys.get(samples[batch] or "")
        note = ", ".join(_words(batch, _ACTIVE_STATES + _TROUBLE_STATES))
        note = ": ".join(filter(None, [batch.result, note, why.brief if why else ""]))
        bar = Bar(batch.title, counts["done"], counts["total"], note)
        bars[batch] = bar._replace(has_trouble=_has_trouble(batch), has_ended=bool(batch.result))
    return bars


def _print_changes(batches: list[WatchedBatch], printed: dict[WatchedBatch, str]) -> None:
    for batch in batches:
        counts = batch.counts()
        parts = [f"{counts['done']} of {counts['total']} done", *_words(batch, _TROUBLE_STATES)]
        text = ": ".join(filter(None, [printable(batch.title), ", ".join(parts), batch.result]))
        if printed.get(batch) != text:
            print(text, flush=True)
            printed[batch] = text
