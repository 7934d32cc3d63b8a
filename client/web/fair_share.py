"""Describes fair share: the negotiator's accounts of users and groups."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.accounting import QueryPriorities
from pybatchd.common.protocol.messages.pool_use import QueryTotals
from pybatchd.web.pool_client import Json, PoolClient

_MAX_USERS = 200
_NO_GROUP = "<none>"


def describe_shares(pool: PoolClient) -> Json:
    answer = pool.ask("negotiator", QueryPriorities())
    users = [ad for ad in answer.accounts if not ad.boolean("IsAccountingGroup")]
    users.sort(key=lambda ad: (not _is_active(ad), ad.number("Priority")))
    # There is always one group, for the users who are in no other.
    groups = [ad for ad in answer.accounts if ad.boolean("IsAccountingGroup")]
    return {
        "users": [_account(ad) for ad in users[:_MAX_USERS]],
        "total": len(users),
        "cpus": cpus.total if (cpus := pool.ask("collector", QueryTotals()).cpus) else 0,
        "groups": [_group(ad) for ad in groups] if len(groups) > 1 else [],
        "warnings": answer.warnings,
    }


def _is_active(account: ClassAd) -> bool:
    return bool(account.number("WeightedResourcesUsed") or account.integer("IdleJobs"))


def _account(ad: ClassAd) -> Json:
    return {
        "name": ad.string("Name"),
        "priority": ad.number("Priority"),
        "factor": ad.number("PriorityFactor"),
        "in_use": ad.number("WeightedResourcesUsed"),
        "idle": ad.integer("IdleJobs"),
        "hours": ad.number("WeightedAccumulatedUsage") / 3600,
    }


def _group(ad: ClassAd) -> Json:
    takes_surplus = ad.string("SurplusPolicy") == "byquota"
    # A group's use includes that of its subgroups. The users in no group have only what the groups leave.
    quota = ad.number("EffectiveQuota" if ad.string("Name") == _NO_GROUP else "SubtreeQuota")
    return {**_account(ad), "quota": quota, "takes_surplus": takes_surplus}
