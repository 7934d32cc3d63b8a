"""Keeps the ledger up to date, says when to save it, and answers pyuserprio."""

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

# The most usage that a kill can lose.
SAVE_INTERVAL_S = 30.0


@attrs.frozen
class SaveUsage:
    """Answered by UsageSaved."""

    accounts: dict[str, Account]
    # The edit that takes effect once these accounts are on disk, and who asked for it.
    edit: tuple[Peer, EditAccount] | None = None


@attrs.frozen
class UsageSaved:
    request: SaveUsage
    failure: str = ""


class Accountant:
    def __init__(self, ledger: UsageTable, warnings: list[str]) -> None:
        self.ledger = ledger
        self.save_at = math.inf
        self._warnings = warnings
        self._save_failure = ""
        self._in_use: Amounts = {}
        self._edits: list[tuple[Peer, EditAccount]] = []
        self._is_saving = False

    def advance(self, settings: NegotiatorSettings, now: Now) -> None:
        self.ledger.advance(now, settings.halflife_s, self._in_use)

    def count_claims(self, settings: NegotiatorSettings, inventory: Inventory) -> None:
        self._in_use = usage_by_account(inventory.shares, settings)

    def list_priorities(
        self, settings: NegotiatorSettings, inventory: Inventory, groups: Iterable[Autocluster]
    ) -> Priorities:
        idle: Counter[str] = Counter()
        for group in groups:
            idle[group.submitter] += group.idle
        accounts = describe_accounts(self.ledger, settings, inventory.weight(), self._in_use, idle)
        return Priorities(accounts, [*self._warnings, *filter(None, [self._save_failure])])

    def queue_edit(self, peer: Peer, edit: EditAccount) -> None:
        self._edits.append((peer, edit))

    def start_save(self, now: float) -> list[Send | SaveUsage]:
        """One save at a time, so that each holds the edits before it."""
        effects: list[Send | SaveUsage] = []
        if self.save_at == math.inf and (self._in_use or self.ledger.has_unsaved_usage):
            self.save_at = now + SAVE_INTERVAL_S
        while self._edits and not self._is_saving:
            peer, edit = self._edits.pop(0)
            outcome = apply_edit(self.ledger, edit)
            self._is_saving = not isinstance(outcome, Refusal)
            effects.append(
                Send(peer, outcome) if isinstance(outcome, Refusal) else SaveUsage(outcome, (peer, edit))
            )
        if now >= self.save_at:
            self.save_at = now + SAVE_INTERVAL_S if self._in_use or self._is_saving else math.inf
            if not self._is_saving:
                self._is_saving, self.ledger.has_unsaved_usage = True, False
                effects.append(SaveUsage(dict(self.ledger.accounts)))
        return effects

    def finish_save(self, saved: UsageSaved) -> list[Send | Log]:
        self._is_saving = False
        effects: list[Send | Log] = []
        failure = saved.failure and f"usage cannot be saved: {saved.failure}."
        if failure and failure != self._save_failure:
            effects.append(Log("usage_not_saved", {"reason": saved.failure}, is_warning=True))
        self._save_failure = failure
        self.ledger.has_unsaved_usage |= bool(failure)
        if saved.request.edit is None:
            return effects
        peer, edit = saved.request.edit
        if failure:
            return [*effects, Send(peer, Refusal(failure, "Nothing was changed. Mend that, and try again."))]
        # Applied again, to keep the usage of the meantime.
        if not isinstance(accounts := apply_edit(self.ledger, edit), Refusal):
            self.ledger.accounts = accounts
        return [*effects, Log("account_edited", vars(edit)), Send(peer, Done())]
