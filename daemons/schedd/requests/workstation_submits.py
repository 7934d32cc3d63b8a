"""Refusing at once the jobs that the pool would never take from this workstation."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.security.vouching import Vouching
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.requests.authorization import Caller
from pybatchd.daemons.schedd.settings import Settings


def check_workstation_submit(clusters: list[Cluster], caller: Caller, settings: Settings) -> None:
    """This is a courtesy on the workstation itself, since other hosts go by its certificate."""
    accounts = settings.workstation_users or ([caller.account] if caller.workstation else [])
    if not accounts:
        return
    vouching = Vouching("", settings.uid_domain, tuple(accounts))
    if not vouching.covers_user(caller.user):
        raise UserError(
            f"this workstation submits only for {', '.join(accounts)}, and not for {caller.account}.",
            "The pool's administrator can add users with `pymaster invite --replace HOST --user NAMES`.",
        )
    for job in (job for cluster in clusters for job in cluster.members()):
        if not vouching.covers_submitter(job.submitter):
            raise UserError(
                f"a workstation's jobs cannot be charged to {job.submitter}.",
                "Set only accounting_group, and leave accounting_group_user as it is.",
            )
