"""Shows the progress of jobs in a Jupyter notebook, as a bar that a thread keeps up to date."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.outcome import JobState
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.rpc.connect import Target

_REDRAW_S = 0.5
# The pause after a look at the queue is at least this many times as long as the look.
_PAUSE_PER_LOOK = 20


def _kernel_shell() -> Any:
    """Return IPython's shell if this process is a notebook's kernel, and otherwise None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


class Progress:
    """The bar of some clusters, or without `each_alone` of their whole batches."""

    def __init__(self, target: Target, clusters: Iterable[int], *, each_alone: bool = True) -> None:
        self._each_alone = each_alone
        self._target = target
        self._clusters = clusters
        self._display: Any = None
        self._lock = threading.Lock()
        self._is_following = False
        self._is_stale = False
        self._is_wanted = True

    def show(self) -> bool:
        """Show the bar in the running cell at once. Return False without a notebook or a pool."""
        if _kernel_shell():
            with contextlib.suppress(UserError):
                self._draw(self._look()[0])
                self.show_if_slow()
        return self._display is not None

    def show_if_slow(self) -> None:
        """In a notebook, show the bar unless the jobs end within a moment, and update it until they have."""
        if not _kernel_shell():
            return
        with self._lock:
            self._is_stale = True
            if not self._is_following:
                self._is_following = True
                threading.Thread(target=self._follow, name="pybatchd progress", daemon=True).start()

    @contextlib.contextmanager
    def while_waiting(self) -> Iterator[None]:
        self.show_if_slow()
        try:
            yield
        finally:
            self._is_wanted = False

    def _look(self) -> tuple[dict[str, str], bool]:
        """Return the bar by MIME type, and whether all jobs have ended."""
        with ScheddClient(self._target) as client:
            batches = batches_of(client, self._clusters, each_alone=self._each_alone).values()
            reasons = client.reasons([each.waiting_job for each in batches if each.waiting_job][:1])
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update(batch.counts)
            if batch.nodes:
                # A DAG's later nodes have no jobs yet.
                counts["not started"] += max(0, batch.nodes["total"] - sum(batch.counts.values()))
        title = next((batch.name or f"Batch {batch.id}" for batch in batches), "Jobs")
        reason = "".join(each.brief for each in reasons.values())
        return _picture(title, +counts, reason), all(batch.result for batch in batches)

    def _draw(self, picture: dict[str, str]) -> None:
        if self._display is None:
            self._display = sys.modules["IPython"].display.display(picture, raw=True, display_id=True)
        else:
            self._display.update(picture, raw=True)

    def _follow(self) -> None:
        pause_s, shown = _REDRAW_S, None
        while True:
            time.sleep(pause_s)
            self._is_stale, began = False, time.monotonic()
            try:
                picture, has_ended = self._look() if self._display or self._is_wanted else (None, True)
            except UserError:
                picture, has_ended = None, not self._target.home.path.is_dir()
            pause_s = max(_REDRAW_S, (time.monotonic() - began) * _PAUSE_PER_LOOK)
            if picture and picture != shown and (self._display or not has_ended):
                self._draw(shown := picture)
            with self._lock:
                if has_ended and not self._is_stale:
                    self._is_following = False
                    return


def _picture(title: str, counts: Counter[str], reason: str) -> dict[str, str]:
    from html import escape

    total, done = counts.total(), sum(counts[state] for state in JobState if state.has_ended)
    others = (f"{count:,} {state}" for state, count in counts.items() if state != JobState.SUCCEEDED)
    text = ", ".join([f"{done:,} of {total:,} done", *others]) + (f". {reason}" if reason else "")
    bar = f'<progress value="{done}" max="{max(total, 1)}"></progress>'
    return {"text/plain": f"{title}: {text}", "text/html": f"<b>{escape(title)}</b> {bar} {escape(text)}"}
