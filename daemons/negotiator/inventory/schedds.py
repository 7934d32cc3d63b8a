"""Which schedds to dial, and which of them to report as out of reach."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.messages.collector import ListedAd
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd

# Addresses from ads by hand take turns beyond this, so they cannot use up the sockets that real ones need.
MAX_MANUAL_DIALS = 100


@attrs.frozen
class Dial:
    """Stay connected to this address until HangUp."""

    address: str


@attrs.frozen
class HangUp:
    address: str


@attrs.frozen
class DialFailed:
    address: str
    reason: str


@attrs.frozen
class _Mention:
    address: str
    schedd: str
    is_hearsay: bool


class ScheddTable:
    """Schedds go by address, so ads that give one schedd two names cannot double its demand."""

    def __init__(self) -> None:
        self.by_address: dict[str, Schedd] = {}
        self._mentions: dict[AdKey, _Mention] = {}
        self._named: set[str] = set()

    def __iter__(self) -> Iterator[Schedd]:
        return iter(self.by_address.values())

    def groups(self) -> Iterator[Autocluster]:
        return (group for schedd in self for group in schedd.groups.values())

    def note(self, changed: list[ListedAd], gone: list[AdKey], afresh: bool) -> None:
        """Takes Scheduler and Submitter ads."""
        if afresh:
            self._mentions.clear()
        for key in gone:
            self._mentions.pop(key, None)
        for listing in changed:
            text = listing.ad.string("MyAddress") or listing.ad.string("ScheddIpAddr")
            name = listing.sender or listing.key.schedd or listing.key.name
            self._mentions[listing.key] = _Mention(str(Address.parse(text)), name, not listing.sender)
        self._named = {mention.address for mention in self._mentions.values()}
        for mention in self._mentions.values():
            schedd = self.by_address.setdefault(mention.address, Schedd(mention.address, mention.schedd))
            if schedd.is_hearsay and not mention.is_hearsay:
                schedd.is_hearsay, schedd.name, schedd.redial.until = False, mention.schedd, 0.0

    def tend(self, now: float) -> list[Dial | HangUp]:
        """A connected schedd stays without an ad, as it must while the collector restarts."""
        effects: list[Dial | HangUp] = []
        hearsay_calls = sum(schedd.is_hearsay and schedd.is_dialled for schedd in self)
        # The longest wait first.
        for schedd in sorted(self, key=lambda schedd: schedd.redial.until):
            is_forgotten = schedd.peer is None and schedd.address not in self._named
            should_dial = not is_forgotten and now >= schedd.redial.until
            if should_dial and schedd.is_hearsay and not schedd.is_dialled:
                hearsay_calls += 1
                should_dial = hearsay_calls <= MAX_MANUAL_DIALS
            if should_dial != schedd.is_dialled:
                schedd.is_dialled = should_dial
                effects.append(Dial(schedd.address) if should_dial else HangUp(schedd.address))
                if schedd.asked_at is None:
                    schedd.asked_at = now
            if is_forgotten:
                del self.by_address[schedd.address]
        return effects

    def fail(self, address: str, reason: str, now: float) -> None:
        if (schedd := self.by_address.get(address)) and schedd.peer is None:
            schedd.failure = reason
            # A real schedd is back soon, and is dialled without a break.
            if schedd.is_hearsay:
                schedd.redial.strike(now)

    def troubles(self, now: float, timeout_s: float) -> Iterator[tuple[str, str]]:
        """The name of each schedd that is set aside, and why."""
        for schedd in self:
            if schedd.peer and schedd.foreigners:
                stranger = min(schedd.foreigners.values())[:200]
                yield schedd.name, f"it may vouch only for users of {schedd.peer.domain}, not for {stranger}"
            is_overdue = schedd.asked_at is not None and now >= schedd.asked_at + timeout_s
            if schedd.failure and (is_overdue or schedd.is_hearsay):
                yield schedd.name, f"the negotiator cannot reach it: {schedd.failure}"
            elif is_overdue:
                yield schedd.name, f"{schedd.address} has not answered the negotiator in {timeout_s:g} s"

    def deadlines(self, timeout_s: float) -> Iterator[float]:
        for schedd in self:
            yield schedd.redial.until
            if schedd.asked_at is not None:
                yield schedd.asked_at + timeout_s
