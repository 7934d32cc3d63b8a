"""Blocking queries to the pool, each of bounded cost. They raise UserError if the pool cannot answer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.common.protocol.records import Record
from pybatchd.common.protocol.roles import HostRole
from pybatchd.common.protocol.schema import Reply, Request
from pybatchd.rpc.connect import Connection, Target, connect, find_name
from pybatchd.rpc.connection import DeniedError

Json = dict[str, object]

TIMEOUT_S = 8.0
# The schedd looks at a bounded number of jobs for each page, so this bounds a search.
_MAX_PAGES = 20


class NotFoundError(UserError):
    """The job, machine or file that a request names does not exist."""


class Visitor(NamedTuple):
    """Who is looking. This only decides what a page offers, since the daemons check each request."""

    account: str = ""
    is_administrator: bool = False


def as_json(record: Record) -> Json:
    return {name: vars(value) if isinstance(value, Record) else value for name, value in vars(record).items()}


class PoolClient:
    """Serves one request, with the rights of its visitor."""

    def __init__(self, target: Target, visitor: Visitor) -> None:
        self.target = target
        self.home = target.home
        self.visitor = visitor

    def of_schedd(self, name: str) -> PoolClient:
        return PoolClient(self.target._replace(name=name), self.visitor) if name else self

    @property
    def is_others_queue(self) -> bool:
        """Whether the jobs that this client shows are those of another submit host than the visitor's."""
        login, membership = self.target.login, read_membership(self.home)
        if membership is None or membership.host_role in (HostRole.USER, HostRole.WORKSTATION):
            return False
        own = login.host if login and login.host else membership.name
        return not find_name(self.target.name or membership.name, [own])

    def refuse_at_others_queue(self) -> None:
        """Say in a visitor's words what the schedd would refuse in any case."""
        if self.is_others_queue:
            remedy = "To act on its jobs or see their files, run `pyweb login` on its host."
            raise DeniedError("this queue is another submit host's, so you can only read it.", remedy)

    def schedd_among(self, names: Sequence[str]) -> str:
        """Return the full name of the schedd whose jobs this client shows, or "" if none is listed."""
        membership = read_membership(self.home)
        wanted = self.target.name or (membership.name if membership else "")
        return find_name(wanted, names) or (names[0] if len(names) == 1 and not self.target.name else "")

    def connect(self, daemon: str) -> Connection:
        return connect(self.target, daemon, TIMEOUT_S)

    def ask(self, daemon: str, request: Request[Reply]) -> Reply:
        with self.connect(daemon) as connection:
            return connection.ask(request)

    def ads(self, kind: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        with self.connect("collector") as collector:
            pages = collector.pages(QueryAds(kind, projection=list(projection)))
            return [ad for page in pages for ad in page.ads]

    def job(self, job_id: str) -> tuple[ClassAd, bool]:
        """Return the job's ad, and whether the job is still in the queue."""
        with self.connect("schedd") as schedd:
            for is_queued in (True, False):
                pages = schedd.pages(QueryJobs(Selection([job_id]), history=not is_queued, limit=1))
                for page in islice(pages, _MAX_PAGES):
                    if page.jobs:
                        return page.jobs[0], is_queued
        raise NotFoundError(f"job {job_id} is neither in the queue nor in history.", "Check its id.")
