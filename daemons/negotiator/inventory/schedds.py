"""Which schedds to dial, and which to report as unreachable."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.messages.collector import ListedAd
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd

# At most this many manually advertised addresses are dialled at once, so real schedds always find a socket.
MAX_MANUAL_DIALS = 100


@attrs.frozen
class Dial:
    """Asks the shell to stay connected to this address until HangUp."""

    address: str


@attrs.frozen
class HangUp:
    address: str


@attrs.frozen
class DialFailed:
    address: str
    reason: str


@attrs.frozen
class _ScheddAd:
    """What a Scheduler or Submitter ad says about its schedd."""

    address: str
    schedd: str
    is_manual: bool


class ScheddTable:
    """The schedds by address, so that two names for one schedd cannot double its demand."""

    def __init__(self) -> None:
        self.by_address: dict[str, Schedd] = {}
        self._ads: dict[AdKey, _ScheddAd] = {}
        self._advertised: set[str] = set()

    def __iter__(self) -> Iterator[Schedd]:
        return iter(self.by_address.values())

    def autoclusters(self) -> Iterator[Autocluster]:
        return (autocluster for schedd in self for autocluster in schedd.autoclusters.values())

    def note(self, changed: list[ListedAd], gone: list[AdKey], afresh: bool) -> None:
        """Apply changes of Scheduler and Submitter ads."""
        if afresh:
            self._ads.clear()
        for key in gone:
            self._ads.pop(key, None)
        for listing in changed:
            text = listing.ad.string("MyAddress") or listing.ad.string("ScheddIpAddr")
            name = listing.sender or listing.key.schedd or listing.key.name
            self._ads[listing.key] = _ScheddAd(str(Address.parse(text)), name, not listing.sender)
        self._advertised = {ad.address for ad in self._ads.values()}
        for ad in self._ads.values():
            schedd = self.by_address.setdefault(ad.address, Schedd(ad.address, ad.schedd))
            if schedd.is_manual and not ad.is_manual:
                schedd.is_manual, schedd.name, schedd.redial.until = False, ad.schedd, 0.0

    def update_dials(self, now: float) -> list[Dial | HangUp]:
        """Dial the advertised schedds.

        A connected one stays without an ad, as the collector may be restarting.
        """
        effects: list[Dial | HangUp] = []
        manual_dials = sum(schedd.is_manual and schedd.is_dialled for schedd in self)
        # The schedd that has waited longest is dialled first.
        for schedd in sorted(self, key=lambda schedd: schedd.redial.until):
            is_forgotten = schedd.peer is None and schedd.address not in self._advertised
            should_dial = not is_forgotten and now >= schedd.redial.until
            if should_dial and schedd.is_manual and not schedd.is_dialled:
                manual_dials += 1
                should_dial = manual_dials <= MAX_MANUAL_DIALS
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
            # Only manual addresses back off. A real schedd is usually just restarting.
            if schedd.is_manual:
                schedd.redial.extend(now)

    def problems(self, now: float, timeout_s: float) -> Iterator[tuple[str, str]]:
        """Yield the name of each schedd that is rejected or unreachable, with the reason."""
        for schedd in self:
            if schedd.peer and schedd.foreign_submitters:
                submitter = min(schedd.foreign_submitters.values())[:200]
                yield schedd.name, f"it may vouch only for {schedd.peer.vouching}, not for {submitter}"
            is_overdue = schedd.asked_at is not None and now >= schedd.asked_at + timeout_s
            if schedd.failure and (is_overdue or schedd.is_manual):
                yield schedd.name, f"the negotiator cannot reach it: {schedd.failure}"
            elif is_overdue:
                yield schedd.name, f"{schedd.address} has not answered the negotiator in {timeout_s:g} s"

    def validate(self) -> None:
        assert self._advertised == {ad.address for ad in self._ads.values()}
        assert self._advertised <= self.by_address.keys(), "an advertised schedd is missing"
        for address, schedd in self.by_address.items():
            assert schedd.address == address
            schedd.validate()

    def deadlines(self, timeout_s: float) -> Iterator[float]:
        for schedd in self:
            yield schedd.redial.until
            if schedd.asked_at is not None:
                yield schedd.asked_at + timeout_s
