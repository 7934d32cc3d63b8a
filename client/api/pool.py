"""The blocking client."""

from __future__ import annotations

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pybatchd.api import reports
from pybatchd.api.argument_types import check_types
from pybatchd.api.completions import AsCompleted
from pybatchd.api.events import Event, Follower
from pybatchd.api.jobs import Job, Jobs, Submission, attribute_names, job_from, projection_for, sizes_of
from pybatchd.api.notebook import Progress
from pybatchd.api.reports import Batch, Summary, When
from pybatchd.api.submit_description import Item, describe
from pybatchd.api.temporary_pool import Setting, TemporaryPool
from pybatchd.api.values import Value, checked_limit
from pybatchd.api.waiting import Deadline, Wait
from pybatchd.common.base.errors import Location, Notice, TypoNotice, UserError
from pybatchd.common.config import load_config
from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.protocol.messages import queue
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.common.submit import Cluster, Context, SubmitFile, submit_context
from pybatchd.common.textfile import read_text
from pybatchd.jobs.actions import act
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.jobs.submit import queue_files
from pybatchd.rpc.connect import Target
from pybatchd.userlog.reader import LOOK_INTERVAL_S

if TYPE_CHECKING:
    from pybatchd.api.calls.executor import Executor
    from pybatchd.api.calls.futures import Future

Error = UserError
File = str | os.PathLike[str]
Action = Literal["remove", "hold", "release", "suspend", "continue", "vacate", "vacate_force"]

_FROM_KEYWORDS = "<python>"


class Pool:
    """A client of the schedd of the pool in the folder `home`, by default the pool that the commands use.

    It connects on first use, keeps the connection, and may be shared by threads.
    """

    def __init__(self, home: File | None = None, *, schedd: str = "") -> None:
        check_types(locals())
        self._client = ScheddClient(Target(find_home() if home is None else Home(home), schedd))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    @contextlib.contextmanager
    def temporary(cls, **settings: Setting) -> Iterator[Self]:
        """Run a private pool during the block. Afterwards its jobs, daemons and folder are gone."""
        with contextlib.closing(TemporaryPool(settings)) as temporary:
            temporary.wait_until_ready()
            with cls(temporary.home.path) as pool:
                yield pool

    @property
    def home(self) -> Path:
        """The pool's folder, as PYBATCHD_HOME names it to the commands."""
        return self._client.target.home.path

    def close(self) -> None:
        """Close the connections. Jobs keep running."""
        self._client.close()

    def submit(
        self,
        file: File | None = None,
        /,
        *,
        items: Iterable[Item] | None = None,
        count: int | None = None,
        **keywords: Value | None,
    ) -> Submission:
        """Queue `count` jobs for each item, all or none. Items override keywords, which override the file."""
        check_types(locals())
        path = _FROM_KEYWORDS if file is None else os.fspath(file)
        text = "" if file is None else read_text(path, "submit file")
        clusters = self._queue(lambda context: describe(text, path, keywords, items, count, context))
        return Submission(clusters={each.id: each.size for each in clusters}, _target=self._client.target)

    def submit_dag(
        self,
        file: File,
        /,
        *more_files: File,
        force: bool = False,
        rerun: str | Iterable[str] = (),
        keep_succeeded: bool = False,
        **keywords: Value | None,
    ) -> Submission:
        """Check a DAG and start it, as pysubmit_dag does. The submission's one job is the DAG's manager."""
        from pybatchd.api.dag_runs import check_dag_run

        check_types(locals())
        for each in (file, *more_files):
            check_types({"path": each})
        dag = check_dag_run(self._client.target, [file, *more_files], force, rerun, keep_succeeded, keywords)
        warn_of(dag.warnings)
        dag.write_files()
        return Submission(clusters={dag.submit(): 1}, _target=self._client.target)

    def query(
        self,
        jobs: Jobs | None = None,
        /,
        *,
        constraint: str = "",
        attributes: Iterable[str] = (),
        history: bool = False,
        latest: bool = False,
        limit: int | None = None,
    ) -> list[Job]:
        """Return queued jobs in order of id, or with `history` those that have left, the newest first.

        With `latest`, history gives each row's latest attempt, as `pyhistory -csv` does.
        """
        check_types(locals())
        selection, names = _selection(jobs, constraint), attribute_names(attributes)
        history, projection, limit = bool(history or latest), projection_for(names), checked_limit(limit)
        self._check(constraint, history=history)
        if selection is None:
            return []
        ads = self._client.ads(
            selection, projection, history=history, by_row=bool(latest), limit=limit, with_scripts=False
        )
        return [job_from(ad, names) for ad in ads]

    def act(
        self, action: Action, jobs: Jobs | None = None, /, *, constraint: str = "", reason: str = ""
    ) -> int:
        """Apply the action to the jobs, and return how many it changed."""
        check_types(locals())
        if action not in get_args(Action):
            raise UserError(f"{action!r} is not an action.", f"Use one of {', '.join(get_args(Action))}.")
        if jobs is None and not constraint.strip():
            raise UserError("no jobs were named.", 'For all of yours, give constraint="true".')
        if (selection := _selection(jobs, constraint)) is None:
            return 0
        self._check(constraint, history=False)
        acted = act(self._client, queue.ActOnJobs(queue.Action(action), selection, reason or "via Python"))
        if action == "vacate":
            # A job may take its whole vacate time to leave.
            return acted.changed + acted.pending
        if acted.pending:
            warnings.warn(
                f"{acted.pending} jobs have the order to {action}, but have not changed.", stacklevel=2
            )
        return acted.changed

    def edit(self, jobs: Jobs, /, *, priority_step: int = 0, **keywords: Value) -> int:
        """Change queued jobs, as `pyqedit` and `pyprio` do, and return how many changed."""
        from pybatchd.api.changes import edit_jobs

        return edit_jobs(self._client, jobs, priority_step, keywords)

    def rerun(self, jobs: Jobs, /, *, removed: bool = False, **keywords: Value) -> Submission:
        """Queue again a cluster's failed jobs, or the named jobs, with these keywords changed."""
        from pybatchd.api.changes import rerun_jobs

        check_types(locals())
        return rerun_jobs(self._client, jobs, removed, keywords)

    def wait(
        self,
        jobs: Jobs,
        /,
        *,
        timeout: float | None = None,
        past_holds: bool = False,
        attributes: Iterable[str] = (),
    ) -> list[Job]:
        """Return the jobs, in order of id, once each has ended or is held. Raises TimeoutError."""
        check_types(locals())
        wait = Wait(jobs, timeout, past_holds, attributes)
        with self._showing(wait.sizes):
            while (ended := wait.result(self._client.ask(wait.request()), self._client)) is None:
                continue
        return ended

    def as_completed(
        self,
        jobs: Jobs,
        /,
        *,
        timeout: float | None = None,
        past_holds: bool = False,
        attributes: Iterable[str] = (),
    ) -> Iterator[Job]:
        """Yield each job once, as it ends or is held. Raises TimeoutError."""
        check_types(locals())
        wait = AsCompleted(self._client, jobs, timeout, past_holds, attributes)
        with self._showing(wait.sizes):
            while wait.pending:
                yield from wait.result(self._client.ask(wait.request()))

    def summary(self, batch: Jobs | Batch, /) -> Summary:
        """Sum up the batch that these jobs belong to, running or ended."""
        return reports.summarize(self._client, batch)

    def batches(
        self,
        name: str = "",
        *,
        owner: str = "",
        since: When | None = None,
        until: When | None = None,
        limit: int | None = None,
    ) -> list[Batch]:
        """Return the past and present batches whose name contains `name`, the newest first."""
        check_types(locals())
        return reports.search(self._client, name, owner, since, until, limit)

    def usage(
        self, *, by: Iterable[str] = ("user",), since: When | None = None, until: When | None = None
    ) -> list[dict[str, str | float]]:
        """Return the core, GPU and memory hours of all submit hosts, with the columns of `pyusage -csv`."""
        check_types(locals())
        return reports.usage_rows(self._client, by, since, until)

    def executor(self, *, desktops: bool = False, **keywords: Value | None) -> Executor:
        """Return an executor that runs each call as a job with these keywords.

        A result can run code in this process, so calls stay off other desktops unless `desktops` is true.
        """
        from pybatchd.api.calls.executor import Executor, call_keywords

        check_types(locals())
        own_host = None if desktops else load_config(self.home, "SUBMIT").text("FULL_HOSTNAME") or "localhost"
        return Executor(self._client, self.submit, call_keywords(keywords, own_host))

    def futures(self, batch_id: int | str, /) -> list[Future[Any]]:
        """Pick up an executor's calls whose outcomes nobody has fetched, in the order of their submits."""
        from pybatchd.api.calls.executor import pick_up

        return pick_up(self._client, batch_id)

    def events(self, log: File, /, *, timeout: float | None = None) -> Iterator[Event]:
        """Yield a user log's events from its start, until all its jobs have ended. Raises TimeoutError."""
        check_types(locals())
        deadline = Deadline(timeout)
        with contextlib.closing(Follower(log)) as follower:
            while (events := follower.read()) is not None:
                yield from events
                if not events:
                    deadline.check()
                    time.sleep(LOOK_INTERVAL_S)

    def _queue(self, parse: Callable[[Context], SubmitFile]) -> list[Cluster]:
        context = self._context_now()
        try:
            file = parse(context)
            receipt = queue_files(
                self._client.target, [file], is_spooled=context.spool, reach=self._client.using
            )
        except UserError as error:
            if error.where is None or _is_a_file(error.where):
                raise
            raise UserError(error.problem, error.remedy) from None
        warn_of(file.warnings, stacklevel=4)
        return receipt.clusters

    def _context_now(self) -> Context:
        return self._context._replace(cwd=os.getcwd(), environment=os.environ, now=time.time())

    def _showing(self, jobs: Iterable[str]) -> contextlib.AbstractContextManager[None]:
        """In a notebook, show the progress of the jobs' clusters while the block waits."""
        clusters = dict.fromkeys(int(job.partition(".")[0]) for job in jobs)
        return Progress(self._client.target, clusters).while_waiting()

    def _check(self, constraint: str, *, history: bool) -> None:
        for notice in self._client.check(constraint, history=history):
            warnings.warn(str(notice), stacklevel=3)

    @cached_property
    def _context(self) -> Context:
        context = submit_context(load_config(self.home, "SUBMIT"), "", {}, 0)
        return context._replace(spool=self._client.target.is_remote_user)


def _selection(jobs: Jobs | None, constraint: str) -> Selection | None:
    """Return the selection, or None for an empty list of jobs, which the schedd would read as all jobs."""
    ids = [] if jobs is None else list(sizes_of(jobs))
    return Selection(ids, [], constraint) if ids or jobs is None else None


def _is_a_file(where: Location | None) -> bool:
    return where is not None and not where.path.startswith("<")


def warn_of(notices: Iterable[Notice], stacklevel: int = 3) -> None:
    for notice in notices:
        if _is_a_file(notice.where):
            warnings.warn(str(notice), stacklevel=stacklevel)
        elif not isinstance(notice, TypoNotice):
            # A value from Python is data, and was not mistyped.
            warnings.warn(str(notice._replace(where=None)), stacklevel=stacklevel)
