"""Describes fair share: the negotiator's accounts of users and groups."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.accounting import QueryPriorities
from pybatchd.web.pool_client import Json, PoolClient

_MAX_USERS = 200


def describe_shares(pool: PoolClient) -> Json:
    answer = pool.ask("negotiator", QueryPriorities())
    users = [ad for ad in answer.accounts if not ad.boolean("IsAccountingGroup")]
    users.sort(key=lambda ad: (not _is_active(ad), ad.number("Priority")))
    # There is always one group, for the users who are in no other.
    groups = [ad for ad in answer.accounts if ad.boolean("IsAccountingGroup")]
    return {
        "users": [_account(ad) for ad in users[:_MAX_USERS]],
        "total": len(users),
        "in_use": sum(ad.number("WeightedResourcesUsed") for ad in users),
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
    return {**_account(ad), "quota": ad.number("SubtreeQuota"), "takes_surplus": takes_surplus}
