"""The collector's sums by machine."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.messages.pool_use import Amount, QueryMachines
from pybatchd.daemons.collector.machine_summaries import PoolSummary
from pybatchd.daemons.collector.store import AdStore, Source, StoredAd


def put(store, name, **attributes):
    ad = ClassAd({"Machine": name.partition("@")[2], **attributes})
    store.put(AdKey("machine", name), StoredAd(ad, 0, Source()))


def test_machines_that_need_attention_come_first_and_the_sums_follow_the_ads():
    summary = PoolSummary(store := AdStore())
    put(store, "1@a", State="Unclaimed", Cpus=6)
    put(store, "2@a", State="Claimed", Cpus=2)
    put(store, "1@b", State="Owner", Cpus=4)
    put(store, "1@c", State="Unclaimed", Cpus=4, RestReason="its disk is full")
    machines = summary.machines(QueryMachines()).machines
    assert [(each.name, each.state, each.cpus, each.reason) for each in machines] == [
        ("c", "resting", Amount(0, 4), "its disk is full"),
        ("b", "owner", Amount(0, 4), ""),
        ("a", "busy", Amount(2, 8), ""),
    ]
    assert [each.name for each in summary.machines(QueryMachines(" REST disk")).machines] == ["c"]

    put(store, "1@a", State="Claimed", Cpus=6)
    store.remove([AdKey("machine", "1@b")])
    put(store, "1@d", State=7, Cpus="many")
    assert summary.totals().cpus == Amount(8, 12)
