"""Charges usage, decides when to save it, and answers `pyuserprio`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import attrs

from pybatchd.common.protocol.messages.accounting import EditAccount, Priorities
from pybatchd.common.protocol.messages.session import Done, Refusal
from pybatchd.daemons.negotiator.accounting.fair_share import usage_by_account
from pybatchd.daemons.negotiator.accounting.usage import Account, UsageTable
from pybatchd.daemons.negotiator.accounting.userprio import apply_edit, describe_accounts
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Inventory
from pybatchd.daemons.negotiator.settings import NegotiatorSettings
from pybatchd.daemons.runtime.events import Log, Now, Peer, Send

# If the negotiator is killed, at most this much usage is lost.
SAVE_INTERVAL_S = 30.0


@attrs.frozen
class SaveUsage:
    """Asks the shell to write the accounts. It answers with UsageSaved."""

    accounts: dict[str, Account]
    # The edit that takes effect once these accounts are on disk, and who asked for it.
    edit: tuple[Peer, EditAccount] | None = None


@attrs.frozen
class UsageSaved:
    request: SaveUsage
    failure: str = ""


class Accountant:
    """Owns the usage table. An edit takes effect only after it is on disk."""

    def __init__(self, usage_table: UsageTable, warnings: list[str]) -> None:
        self.usage_table = usage_table
        self.save_at = math.inf
        self._warnings = warnings
        self._save_failure = ""
        self._in_use: Amounts = {}
        self._edits: list[tuple[Peer, EditAccount]] = []
        self._is_saving = False

    def advance(self, settings: NegotiatorSettings, now: Now) -> None:
        self.usage_table.advance(now, settings.halflife_s, self._in_use)

    def count_claims(self, settings: NegotiatorSettings, inventory: Inventory) -> None:
        self._in_use = usage_by_account(inventory.claim_counts, settings)

    def list_priorities(
        self, settings: NegotiatorSettings, inventory: Inventory, autoclusters: Iterable[Autocluster]
    ) -> Priorities:
        idle: Counter[str] = Counter()
        for autocluster in autoclusters:
            idle[autocluster.submitter] += autocluster.idle
        accounts = describe_accounts(self.usage_table, settings, inventory.weight(), self._in_use, idle)
        return Priorities(accounts, [*self._warnings, *filter(None, [self._save_failure])])

    def queue_edit(self, peer: Peer, edit: EditAccount) -> None:
        self._edits.append((peer, edit))

    def start_save(self, now: float) -> list[Send | SaveUsage]:
        """Start the next save, if one is due. Saves run one at a time, so each includes earlier edits."""
        effects: list[Send | SaveUsage] = []
        if self.save_at == math.inf and (self._in_use or self.usage_table.has_unsaved_usage):
            self.save_at = now + SAVE_INTERVAL_S
        while self._edits and not self._is_saving:
            peer, edit = self._edits.pop(0)
            outcome = apply_edit(self.usage_table, edit)
            self._is_saving = not isinstance(outcome, Refusal)
            effects.append(
                Send(peer, outcome) if isinstance(outcome, Refusal) else SaveUsage(outcome, (peer, edit))
            )
        if now >= self.save_at:
            self.save_at = now + SAVE_INTERVAL_S if self._in_use or self._is_saving else math.inf
            if not self._is_saving:
                self._is_saving, self.usage_table.has_unsaved_usage = True, False
                effects.append(SaveUsage(dict(self.usage_table.accounts)))
        return effects

    def finish_save(self, saved: UsageSaved) -> list[Send | Log]:
        self._is_saving = False
        effects: list[Send | Log] = []
        failure = saved.failure and f"usage cannot be saved: {saved.failure}."
        if failure and failure != self._save_failure:
            effects.append(Log("usage_not_saved", {"reason": saved.failure}, is_warning=True))
        self._save_failure = failure
        self.usage_table.has_unsaved_usage |= bool(failure)
        if saved.request.edit is None:
            return effects
        peer, edit = saved.request.edit
        if failure:
            return [*effects, Send(peer, Refusal(failure, "Nothing was changed. Fix that, and try again."))]
        # The edit is applied to the current accounts, which have been charged since the save began.
        if not isinstance(accounts := apply_edit(self.usage_table, edit), Refusal):
            self.usage_table.accounts = accounts
        return [*effects, Log("account_edited", vars(edit)), Send(peer, Done())]
