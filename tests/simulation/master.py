"""A host's master: the product's supervisor over modelled processes. It lives as long as its host is up."""

import math

from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.pool.worker_names import kind_of, owner_of
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.daemons.master import events
from pybatchd.daemons.master.core import Supervisor
from pybatchd.daemons.runtime.events import WindDownChanged
from simulation import journal
from simulation.violations import validate

_CALM = WindDownChanged(WindDown.NO, 0.0)


class Master:
    def __init__(self, host):
        self._host, self._world = host, host.world
        self._settings = events.Settings(
            serial="1",
            daemons=tuple(host.programs),
            not_responding_s=60.0,
            grace_s=3.0,
            backoff_ceiling_s=5.0,
            recovery_s=60.0,
            is_system_pool=self._world.is_system_pool,
            worker_idle_s=5.0,
        )
        self._core = Supervisor(events.Orders(self._settings, StopMode.NO), host.now().steady)
        self._inbox = [events.Dormant(name) for name in host.sandboxes if owner_of(name)]
        self._step_at = math.inf
        # The running daemons by name, each with the last wind-down that it was told of.
        self._wind_downs = {}
        self._step_in(0.0)

    @property
    def is_finished(self):
        return self._core.is_finished

    def order(self, stop):
        self._post(events.Orders(self._settings, stop))

    def want(self, asker, workers):
        if self._world.is_system_pool:
            self._post(events.Wanted(asker, workers))

    def note_exit(self, name):
        if self._wind_downs.pop(name, None):
            if owner_of(name) and name in self._host.sandboxes:
                self._host.sandboxes[name].clear()
            self._post(events.Exited(name, "ended"))

    def _post(self, event):
        self._inbox.append(event)
        self._step_in(0.001)

    def _step_in(self, delay_s):
        if (due := self._world.time + delay_s) < self._step_at:
            self._step_at = due
            self._world.after(delay_s, self._when_able, self._step_if_due, due)

    def _when_able(self, action, argument):
        if not self._host.is_awake:
            self._world.when_unblocked(self._when_able, action, argument)
        elif self._host.master is self:
            action(argument)

    def _step_if_due(self, due):
        if due == self._step_at:
            inbox, self._inbox, self._step_at = self._inbox, [], math.inf
            effects = self._core.step(inbox, self._host.now().steady)
            validate(f"{self._host}/master", self._core)
            for effect in effects:
                self._perform(effect, self._host.processes.get(effect.daemon))
            self._step_in(max(self._host.seconds_until(self._core.wake_at), 0) + 1e-4)

    def _perform(self, effect, process):
        world = self._world
        match effect:
            case events.Launch(name):
                delay_s = world.span(0.05, 5 if world.is_stormy else 0.5)
                world.after(delay_s, self._when_able, self._launch, name)
            case events.SendPing(_, ping) if process:
                process.after(0.0, self._answer, process, ping)
            case events.Terminate() if process:
                world.tell(process, "is ended by its master")
                process.after(0.01, process.die)
            case events.Kill() if process:
                world.tell(process, "is killed by its master")
                process.die()
            case events.Release(name):
                self._host.sandboxes.pop(f"starter@{owner_of(name)}", None)
                journal.remove(self._host, f"starter@{owner_of(name)}")

    def _launch(self, name):
        self._wind_downs[name] = _CALM
        self._post(events.Linked(name))
        self._host.programs[kind_of(name)](self._host, name)

    def _answer(self, process, ping):
        change = WindDownChanged(ping.wind_down, ping.grace_s)
        is_new = change != self._wind_downs[process.name]
        self._wind_downs[process.name] = change
        if is_new and process.name in ("schedd", "startd"):
            process.post(change)
        self._post(events.Answered(process.name, ping, process.is_quiet and not is_new))
