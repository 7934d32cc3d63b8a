"""The master's core, against fake daemons on a virtual clock."""

import itertools

import attrs
import pytest

from pybatchd.common.pool.control.processes import SUPERVISED
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.daemons.master import events
from pybatchd.daemons.master.core import EVICTION_MARGIN_S, Supervisor
from pybatchd.daemons.master.worker_scaling import UNWANTED_BUSY_S

SETTINGS = events.Settings(
    "first", SUPERVISED, not_responding_s=60, grace_s=10, backoff_ceiling_s=60, recovery_s=60
)


class FakePool:
    def __init__(self, found=(), busy=(), stop=StopMode.NO, replace=False, settings=SETTINGS):
        self.now = 1000.0
        self.core = Supervisor(events.Orders(settings, stop), self.now, replace_adopted=replace)
        self.alive, self.busy = set(found), set(busy)
        self.hung, self.broken = set(), set()
        self.effects = []
        self.pings = {}
        self.tell(*map(events.Adopted, found), *map(events.Linked, found))

    def tell(self, *arrived):
        while True:
            effects = self.core.step(arrived, self.now)
            self.core.validate()
            self.effects += [(self.now, effect) for effect in effects]
            arrived = [event for effect in effects for event in self._react(effect)]
            if not arrived:
                return

    def wait(self, seconds):
        end = self.now + seconds
        while self.core.wake_at <= end and not self.core.is_finished:
            self.now = max(self.core.wake_at, self.now + 1e-6)
            self.tell()
        self.now = end

    def kill(self, name):
        self.alive.remove(name)
        self.tell(events.Exited(name, "was killed"))

    def order(self, stop=StopMode.NO, **changes):
        self.tell(events.Orders(attrs.evolve(SETTINGS, **changes), stop))

    def times_of(self, effect):
        return [time for time, done in self.effects if done == effect]

    def named_in(self, kind):
        return [effect.daemon for _, effect in self.effects if isinstance(effect, kind)]

    def _react(self, effect):
        name = effect.daemon
        match effect:
            case events.Launch() if name in self.broken:
                return [events.Exited(name, "exited with status 1")]
            case events.Launch():
                assert name not in self.alive
                self.alive.add(name)
                return [events.Linked(name)]
            case events.SendPing() if name not in self.hung:
                self.pings[name] = effect.ping
                return [events.Answered(name, effect.ping, quiet=name not in self.busy)]
            case events.Terminate() | events.Kill() if name not in self.hung or type(effect) is events.Kill:
                self.alive.remove(name)
                self.hung.discard(name)
                return [events.Exited(name, "ended")]
        return []


def test_all_daemons_start_at_once_and_an_idle_master_seldom_wakes():
    pool = FakePool()
    assert pool.alive == set(SUPERVISED)
    assert {state.activity for state in pool.core.states().values()} == {"running"}
    pool.effects.clear()
    pool.wait(61)
    assert len(pool.effects) == 12 * len(SUPERVISED)


def test_a_dead_daemon_is_back_at_once_and_ten_deaths_cost_only_seconds():
    pool = FakePool()
    began = pool.now
    pool.kill("schedd")
    assert "schedd" in pool.alive
    for _ in range(9):
        pool.kill("schedd")
        assert "schedd" not in pool.alive
        while "schedd" not in pool.alive:
            pool.wait(0.01)
    assert pool.now - began < 3
    assert pool.core.states()["schedd"].restarts == 10
    assert pool.named_in(events.Report) == ["schedd"] * 10


def test_the_back_off_grows_to_its_ceiling_and_is_forgotten_after_a_healthy_spell():
    pool = FakePool()
    pool.broken.add("startd")
    pool.kill("startd")
    pool.wait(10_000)
    pauses = [round(b - a, 3) for a, b in itertools.pairwise(pool.times_of(events.Launch("startd")))]
    assert pauses == sorted(pauses)
    assert pauses[-1] == 60

    pool.broken.clear()
    pool.wait(130)
    pool.kill("startd")
    assert "startd" in pool.alive


def test_a_new_configuration_ends_the_back_off():
    pool = FakePool()
    pool.broken.add("startd")
    pool.kill("startd")
    pool.wait(1000)
    pool.broken.clear()
    pool.order(serial="second")
    assert "startd" in pool.alive
    assert {ping.config_serial for ping in pool.pings.values()} == {"second"}


def test_a_hung_daemon_dumps_its_stack_and_is_replaced():
    pool = FakePool()
    pool.hung.add("negotiator")
    pool.effects.clear()
    pool.wait(59)
    assert pool.named_in(events.DumpStack) == []
    pool.wait(10)
    assert [effect for _, effect in pool.effects if not isinstance(effect, events.SendPing)] == [
        events.DumpStack("negotiator"),
        events.Kill("negotiator"),
        events.Report("negotiator", "did not answer for 60 s, and was killed"),
        events.Launch("negotiator"),
    ]


def test_a_master_that_was_paused_takes_no_daemon_for_hung():
    pool = FakePool()
    # The whole machine goes to sleep with pings under way.
    pool.hung.update(SUPERVISED)
    pool.wait(6)
    pool.now += 8 * 3600
    pool.tell()
    assert pool.named_in(events.DumpStack) == []


def test_a_new_master_adopts_what_it_finds_and_starts_the_rest():
    pool = FakePool(found=["schedd", "starter"])
    assert sorted(pool.named_in(events.Launch)) == [
        "collector",
        "dashboard",
        "negotiator",
        "shadow",
        "startd",
    ]
    assert pool.named_in(events.Terminate) == []


@pytest.mark.parametrize(("stop", "grace_s"), [(StopMode.GRACEFUL, 10), (StopMode.FAST, 0)])
def test_no_daemon_ends_before_all_are_quiet(stop, grace_s):
    pool = FakePool(busy=["starter"])
    pool.order(stop)
    pool.wait(3)
    assert pool.alive == set(SUPERVISED)
    assert {(ping.wind_down, ping.grace_s) for ping in pool.pings.values()} == {(WindDown.EVICT, grace_s)}
    pool.busy.clear()
    pool.wait(1)
    assert pool.core.is_finished
    assert pool.named_in(events.Report) == []


def test_a_peaceful_stop_waits_for_ever_until_a_plain_stop_overrides_it():
    pool = FakePool(busy=["starter"])
    pool.order(StopMode.PEACEFUL)
    pool.wait(1000)
    pool.kill("schedd")
    assert pool.alive == set(SUPERVISED)
    assert pool.pings["schedd"].wind_down is WindDown.PEACEFUL

    pool.order(StopMode.GRACEFUL)
    pool.order(StopMode.PEACEFUL)
    pool.wait(SETTINGS.grace_s + EVICTION_MARGIN_S - 1)
    assert pool.pings["schedd"].wind_down is WindDown.EVICT
    assert not pool.core.is_finished
    pool.wait(3)
    assert pool.core.is_finished


def test_a_hung_daemon_holds_a_stop_up_for_seconds_only():
    pool = FakePool()
    pool.hung.add("collector")
    pool.order(StopMode.GRACEFUL)
    pool.wait(6)
    assert pool.core.is_finished


def test_a_master_launched_for_a_stop_starts_daemons_only_to_wind_down_jobs():
    idle = FakePool(found=["collector", "starter"], stop=StopMode.GRACEFUL)
    assert idle.core.is_finished
    assert idle.named_in(events.Launch) == []

    working = FakePool(found=["starter"], busy=["starter"], stop=StopMode.GRACEFUL)
    working.wait(2)
    assert working.alive == set(SUPERVISED)


def test_a_schedd_that_is_brought_back_for_a_stop_has_time_to_load_its_queue():
    pool = FakePool(found=["starter"], busy=["starter"], stop=StopMode.GRACEFUL)
    pool.hung.add("schedd")
    pool.wait(20)
    assert len(pool.times_of(events.Launch("schedd"))) == 1
    assert pool.named_in(events.DumpStack) == []


@pytest.mark.parametrize("busy", [[], ["starter"]])
def test_a_restart_replaces_every_daemon_but_a_starter_with_runs(busy):
    pool = FakePool(found=SUPERVISED, busy=busy, replace=True)
    pool.wait(1)
    replaced = set(SUPERVISED) - set(busy)
    assert set(pool.named_in(events.Terminate)) == set(pool.named_in(events.Launch)) == replaced
    assert {state[:2] for state in pool.core.states().values()} == {("running", 0)}


def test_a_restart_does_not_trust_a_starter_that_was_quiet_while_it_could_still_get_a_run():
    pool = FakePool(found=[], replace=True)
    pool.core = Supervisor(events.Orders(SETTINGS), pool.now, replace_adopted=True)
    found = [events.Adopted("startd"), events.Adopted("starter"), events.Linked("starter")]
    (ping,) = (e.ping for e in pool.core.step(found, pool.now) if isinstance(e, events.SendPing))
    pool.alive, pool.busy = {"starter"}, {"starter"}
    pool.tell(events.Exited("startd", "ended"))
    pool.tell(events.Answered("starter", ping, quiet=True))
    pool.wait(1)
    assert pool.named_in(events.Terminate) == []
    assert pool.alive == set(SUPERVISED)


def test_a_daemon_that_leaves_the_list_evicts_its_jobs_first():
    pool = FakePool(busy=["startd"])
    pool.order(serial="second", daemons=tuple(set(SUPERVISED) - {"startd"}))
    pool.wait(2)
    assert (pool.pings["startd"].wind_down, pool.pings["schedd"].wind_down) == (WindDown.EVICT, WindDown.NO)
    assert "startd" in pool.alive
    pool.busy.clear()
    pool.wait(100)
    assert pool.alive == set(pool.core.states()) == set(SUPERVISED) - {"startd"}


ANNS = frozenset({"shadow@ann@lab", "starter@ann@lab"})


def system_pool():
    pool = FakePool(settings=attrs.evolve(SETTINGS, is_system_pool=True, worker_idle_s=60))
    assert pool.alive == {"schedd", "collector", "negotiator", "startd", "dashboard"}
    pool.tell(events.Wanted("schedd", ANNS))
    return pool


def test_workers_start_on_demand_and_their_owner_is_released_when_the_last_has_been_idle():
    pool = system_pool()
    pool.kill("shadow@ann@lab")
    assert pool.alive >= ANNS

    pool.tell(events.Wanted("schedd", frozenset()), events.Wanted("startd", frozenset({"starter@ann@lab"})))
    pool.wait(61)
    assert (pool.alive & ANNS, pool.named_in(events.Release)) == ({"starter@ann@lab"}, [])

    pool.tell(events.Wanted("startd", frozenset()))
    pool.wait(59)
    assert pool.alive & ANNS
    pool.wait(2)
    assert (pool.alive & ANNS, pool.named_in(events.Release)) == (set(), ["starter@ann@lab"])


def test_an_unwanted_worker_cannot_keep_its_account_by_claiming_to_be_busy():
    pool = system_pool()
    pool.busy.add("starter@ann@lab")
    pool.wait(10)
    pool.tell(events.Wanted("schedd", frozenset()))
    pool.wait(60 + UNWANTED_BUSY_S - 10)
    assert "starter@ann@lab" in pool.alive
    pool.wait(20)
    assert pool.named_in(events.Release) == ["starter@ann@lab"]


def test_a_master_that_hands_over_leaves_only_starters_with_runs():
    pool = system_pool()
    pool.tell(events.Wanted("startd", frozenset({"starter@ben@lab"})))
    pool.busy.add("starter@ann@lab")
    pool.tell(events.HandOver())
    pool.wait(1)
    assert pool.core.is_finished
    assert pool.alive == {"starter@ann@lab"}
    assert pool.pings["starter@ann@lab"].wind_down is WindDown.NO


def test_sleep_waits_until_the_startd_alone_has_evicted_its_jobs():
    pool = FakePool(busy={"startd", "schedd"})
    pool.tell(events.Sleeping(3.0))
    pool.wait(1)
    assert (pool.pings["startd"].wind_down, pool.pings["startd"].grace_s) == (WindDown.SLEEP, 3.0)
    assert pool.pings["schedd"].wind_down is WindDown.NO
    assert not pool.core.is_ready_for_sleep

    pool.busy.remove("startd")
    pool.wait(0.2)
    assert pool.core.is_ready_for_sleep

    pool.tell(events.Sleeping(None))
    assert pool.pings["startd"].wind_down is WindDown.NO
    assert pool.alive == set(SUPERVISED)


def test_a_new_master_frees_an_idle_owner_at_once_if_the_settings_give_that_owner_another_account():
    settings = attrs.evolve(
        SETTINGS, is_system_pool=True, worker_idle_s=60, misplaced_owners=frozenset({"ann@lab"})
    )
    pool = FakePool(found=["starter@ann@lab", "starter@ben@lab"], settings=settings)
    pool.wait(10)
    assert pool.named_in(events.Release) == ["starter@ann@lab"]
    assert "starter@ben@lab" in pool.alive
