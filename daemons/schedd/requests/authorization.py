"""Who may do what with whose jobs."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.url_secrets import public_urls
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import Queue

# Only the schedd sets these, once a job is in the queue.
PROTECTED = frozenset(
    "owner user clusterid procid globaljobid qdate jobstatus lastjobstatus jobuniverse mytype targettype"
    " totalsubmitprocs exclusivekey cleansuponremoval iscleanup isspooled".split()
)
# These may hold the owner's secrets, as after `getenv`.
PRIVATE = ("Environment", "Env", "StderrTail", "DamagedRecord")
_HIDDEN = dict.fromkeys(PRIVATE, Expr("undefined"))


class Caller(NamedTuple):
    # Empty for a caller from another host, who may only look.
    account: str
    user: str
    is_super_user: bool

    def owns(self, ad: ClassAd) -> bool:
        return self.is_super_user or (bool(self.account) and ad.get("User") == self.user)

    def view(self, ad: ClassAd) -> ClassAd:
        """The ad as this caller may see it, in a constraint too."""
        return ad if self.owns(ad) else ClassAd(_HIDDEN, ClassAd(public_urls(ad), ad))

    def must_own(self, job: Job) -> None:
        if not self.owns(job.ad):
            raise UserError(
                f"permission denied: job {job.id} belongs to {job.ad.string('Owner')}.",
                "Only its owner and the QUEUE_SUPER_USERS may do that. Nothing was changed.",
            )


def caller_of(peer: Peer, queue: Queue) -> Caller:
    if peer.is_remote_user:
        return Caller(peer.account, f"{peer.account}@{REMOTE_DOMAIN}", is_super_user=False)
    # The domain may have changed since the owner of a personal pool submitted a job.
    is_pools_owner = peer.account == queue.identity.account and not queue.identity.is_system_pool
    is_super_user = is_pools_owner or peer.account in queue.settings.super_users
    return Caller(peer.account, f"{peer.account}@{queue.settings.uid_domain}", is_super_user)
