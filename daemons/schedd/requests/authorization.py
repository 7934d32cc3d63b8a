"""Who may do what with whose jobs."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.url_secrets import public_urls
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import QueueEntry, StepContext

# Only the schedd sets these, once a job is in the queue.
PROTECTED = frozenset(
    "owner user clusterid procid globaljobid qdate jobstatus lastjobstatus jobuniverse mytype targettype"
    " minhosts maxhosts nodeattributes parallelstart"
    " totalsubmitprocs exclusivekey cleansuponremoval iscleanup isspooled batchnumber".split()
)
# These may hold the owner's secrets, as after `getenv`.
PRIVATE = ("Environment", "Env", "StderrTail", "RowValues", "DamagedRecord", "NodeAttributes")
_HIDDEN = dict.fromkeys(PRIVATE, Expr("undefined"))


class NotOwnerError(UserError):
    """The caller may not act on another user's job."""


class Caller(NamedTuple):
    """The user behind a request."""

    # It is empty for a caller from another host, who may only read.
    account: str
    user: str
    is_super_user: bool

    def owns(self, ad: ClassAd) -> bool:
        return self.is_super_user or (bool(self.account) and ad.get("User") == self.user)

    def view(self, ad: ClassAd) -> ClassAd:
        """Return the ad as this caller may see it, which also limits what a constraint can read."""
        return ad if self.owns(ad) else ClassAd(_HIDDEN, ClassAd(public_urls(ad), ad))

    def must_own(self, job: QueueEntry) -> None:
        if not self.owns(job.ad):
            raise NotOwnerError(
                f"permission denied: job {job.id} belongs to {job.ad.string('Owner')}.",
                "Only its owner and the QUEUE_SUPER_USERS may do that. Nothing was changed.",
            )


def caller_of(peer: Peer, context: StepContext) -> Caller:
    if peer.is_remote_user:
        return Caller(peer.account, f"{peer.account}@{REMOTE_DOMAIN}", is_super_user=False)
    # The owner of a personal pool owns every job, even one that was submitted under an earlier UID_DOMAIN.
    is_pools_owner = peer.account == context.identity.account and not context.identity.is_system_pool
    is_super_user = is_pools_owner or peer.account in context.settings.super_users
    return Caller(peer.account, f"{peer.account}@{context.settings.uid_domain}", is_super_user)
