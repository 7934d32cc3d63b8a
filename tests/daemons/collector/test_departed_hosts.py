"""What the collector's core keeps of hosts that have gone."""

import gc
import weakref

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.collector.core import Collector
from pybatchd.daemons.runtime.events import Connected, Disconnected, HostsRevoked, Now, Peer, Received


@pytest.mark.parametrize("departure", ["stops", "is revoked", "expires"])
def test_nothing_is_kept_of_a_host_once_its_ads_have_gone(departure):
    collector, peer = Collector(900), Peer(Role.STARTD, "guest", "", host="guest")
    slot = ClassAd({"MyType": "Machine", "Name": "slot1@guest"})
    update = UpdateAds([slot], [], 60, is_stopping=departure == "stops")
    collector.step([Connected(peer), Received(peer, update), Disconnected(peer)], Now(0, 0))
    kept = weakref.ref(peer)
    del peer

    if departure == "is revoked":
        collector.step([HostsRevoked(frozenset({"guest"}))], Now(1, 1))
    elif departure == "expires":
        collector.step([], Now(61, 61))
    collector.validate()
    gc.collect()
    assert kept() is None
