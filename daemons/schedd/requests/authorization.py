"""Who may do what with whose jobs."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.url_secrets import public_urls
from pybatchd.common.pool.worker_names import REMOTE_DOMAIN, is_same_person
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import QueueEntry, StepContext

# Only the schedd sets these, once a job is in the queue.
PROTECTED = frozenset(
    "owner user clusterid procid globaljobid qdate jobstatus lastjobstatus jobuniverse mytype targettype"
    " minhosts maxhosts nodeattributes parallelstart"
    " totalsubmitprocs exclusivekey cleansuponremoval iscleanup isspooled batchnumber fromworkstation".split()
)
# These may hold the owner's secrets, as after `getenv`.
PRIVATE = ("Environment", "Env", "StderrTail", "RowValues", "DamagedRecord", "NodeAttributes")
_WITH_ARGUMENTS = (*PRIVATE, "Args", "Arguments")
_HIDDEN: dict[tuple[str, ...], dict[str, Expr]] = {
    names: dict.fromkeys(names, Expr("undefined")) for names in (PRIVATE, _WITH_ARGUMENTS)
}


class NotOwnerError(UserError):
    """The caller may not act on another user's job."""


def refusal_for(error: UserError) -> Refusal:
    return Refusal(error.problem, error.remedy, is_denied=isinstance(error, NotOwnerError))


class Caller(NamedTuple):
    """The user behind a request."""

    # It is empty for a caller from another host, who may only read.
    account: str
    user: str
    is_super_user: bool
    # The workstation that has vouched for the caller, if any.
    workstation: str = ""
    # The attributes that it may not see in other users' jobs.
    private: tuple[str, ...] = PRIVATE

    def owns(self, ad: ClassAd) -> bool:
        return self.is_super_user or (bool(self.account) and is_same_person(ad.string("User"), self.user))

    def view(self, ad: ClassAd) -> ClassAd:
        """Return the ad as this caller may see it, which also limits what a constraint can read."""
        return ad if self.owns(ad) else ClassAd(_HIDDEN[self.private], ClassAd(public_urls(ad), ad))

    def hidden_in(self, ad: ClassAd) -> tuple[str, ...]:
        return () if self.owns(ad) else self.private

    def must_reach_files_of(self, job: QueueEntry) -> None:
        """Editing or entering a job reaches its owner's files on this host, which a workstation must not."""
        if self.workstation and "FromWorkstation" not in job.cluster.ad:
            raise NotOwnerError(
                f"permission denied: job {job.id} was not submitted from a workstation.",
                "A workstation can hold, release and remove it. Edit or enter it on its own host.",
            )

    def must_own(self, job: QueueEntry) -> None:
        if not self.owns(job.ad):
            raise NotOwnerError(
                f"permission denied: job {job.id} belongs to {job.ad.string('Owner')}.",
                "Only its owner and the QUEUE_SUPER_USERS may do that. Nothing was changed.",
            )


def caller_of(peer: Peer, context: StepContext) -> Caller:
    private = _WITH_ARGUMENTS if context.settings.hides_arguments else PRIVATE
    user = f"{peer.account}@{context.settings.uid_domain}"
    if peer.is_remote_user and peer.vouching:
        return Caller(peer.account, user, False, peer.host, private)
    if peer.is_remote_user:
        return Caller(peer.account, f"{peer.account}@{REMOTE_DOMAIN}", False, "", private)
    is_pools_owner = peer.account == context.identity.account and not context.identity.is_system_pool
    is_super_user = is_pools_owner or peer.account in context.settings.super_users
    return Caller(peer.account, user, is_super_user, "", private)
