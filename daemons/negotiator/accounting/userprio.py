"""The ads that `pyuserprio` lists, and the edits that it makes."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.protocol.messages.accounting import AccountEdit, EditAccount
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.daemons.negotiator.accounting.fair_share import priority_factor
from pybatchd.daemons.negotiator.accounting.usage import BEST_PRIORITY, Account, UsageTable
from pybatchd.daemons.negotiator.quotas import NO_GROUP, GroupSettings, Quota
from pybatchd.daemons.negotiator.settings import NegotiatorSettings

_LARGEST_VALUE = 1e18
_OUTSIDE_GROUPS = GroupSettings(NO_GROUP, None, 0.0, accepts_surplus=True, factor=None)


def describe_accounts(
    usage_table: UsageTable,
    settings: NegotiatorSettings,
    pool_weight: float,
    in_use: Mapping[str, float],
    idle: Mapping[str, int],
) -> list[ClassAd]:
    """Return an ad for each submitter and group. `idle` counts each submitter's idle jobs."""
    submitters = sorted(name for name in {*usage_table.accounts, *in_use, *idle} if "@" in name)
    paths = {
        name: [group.name for group in settings.groups.path_of(name)] or [NO_GROUP] for name in submitters
    }

    def describe(name: str, group: str, idle_jobs: int) -> dict[str, Attribute]:
        account, factor = usage_table.account(name), priority_factor(name, usage_table, settings)
        return {
            "MyType": "Accounting",
            "Name": name,
            "AccountingGroup": group,
            "IsAccountingGroup": name == group,
            "Priority": account.real_priority * factor,
            "PriorityFactor": factor,
            "WeightedResourcesUsed": in_use.get(name, 0.0),
            "WeightedAccumulatedUsage": account.weighted_seconds,
            "BeginUsageTime": int(account.first_used),
            "LastUsageTime": int(account.last_used),
            "IdleJobs": idle_jobs,
        }

    ads = [describe(name, paths[name][-1], idle.get(name, 0)) for name in submitters]
    quotas = settings.groups.quotas(pool_weight)
    for group in (_OUTSIDE_GROUPS, *settings.groups.groups.values()):
        idle_jobs = sum(count for name, count in idle.items() if group.name in paths.get(name, ()))
        ads.append(describe(group.name, group.name, idle_jobs) | _describe_quota(group, quotas[group.name]))
    return [ClassAd(ad) for ad in ads]


def _describe_quota(group: GroupSettings, quota: Quota) -> dict[str, Attribute]:
    return {
        "ConfigQuota": group.fraction if group.static_quota is None else group.static_quota,
        "EffectiveQuota": quota.own,
        "SubtreeQuota": quota.whole,
        "SurplusPolicy": "byquota" if group.accepts_surplus else "no",
    }


def apply_edit(usage_table: UsageTable, request: EditAccount) -> dict[str, Account] | Refusal:
    """Return all accounts as they would be after the edit, without changing the table."""
    accounts, name = dict(usage_table.accounts), request.name
    if request.edit is AccountEdit.RESET_ALL_USAGE:
        return {name: _without_usage(account) for name, account in accounts.items()}
    if not (name.isprintable() and len(name) < 256 and all(name.partition("@"))):
        return Refusal(f'"{name[:80]}" is not a full submitter name.', "Write it as user@domain.")
    if request.edit in (AccountEdit.RESET_USAGE, AccountEdit.DELETE):
        if name not in accounts:
            return Refusal(f"there is no record of {name}.", "`pyuserprio -allusers` lists the names.")
        account = accounts.pop(name)
        return accounts if request.edit is AccountEdit.DELETE else accounts | {name: _without_usage(account)}
    is_factor = request.edit is AccountEdit.SET_FACTOR
    least = 1 if is_factor else BEST_PRIORITY
    if not least <= request.value <= _LARGEST_VALUE:
        what = "a priority factor" if is_factor else "a priority"
        return Refusal(f"{what} must be from {least} to {_LARGEST_VALUE:g}, not {request.value:g}.")
    if is_factor:
        return accounts | {name: attrs.evolve(usage_table.account(name), factor=request.value)}
    return accounts | {name: attrs.evolve(usage_table.account(name), real_priority=request.value)}


def _without_usage(account: Account) -> Account:
    """Reset the accumulated usage. As in HTCondor, the priority is kept."""
    return attrs.evolve(account, weighted_seconds=0.0, first_used=0.0)
