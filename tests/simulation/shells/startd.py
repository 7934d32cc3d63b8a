"""The startd's shell, modelled without sockets, files or threads."""

import copy

from pybatchd.common.protocol.messages.session import Done
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Send, WantWorkers
from pybatchd.daemons.startd.core import Startd
from pybatchd.daemons.startd.model import events as startd_events
from pybatchd.daemons.startd.model.records import SavedState
from simulation import journal
from simulation.shells.worker_keeper import WorkerKeeper


class StartdShell(WorkerKeeper):
    role = Role.STARTD

    def __init__(self, host, name):
        super().__init__(host, name)
        self._schedds = frozenset()
        self.core = Startd(
            host.name,
            host.address_of(name),
            f"c{next(self.world.numbers)}",
            host.settings[name],
            copy.deepcopy(host.saved or SavedState()),
            self._measure(),
            host.now(),
            b"key" if self.world.is_system_pool else b"",
        )
        self.stay_linked("collector")
        if self.world.is_system_pool:
            self.post(
                startd_events.StartersFound(
                    frozenset(self.find_starters()) | journal.starters_with_journals(host)
                )
            )
        else:
            self.keep_workers(frozenset({"starter"}))

    @property
    def is_quiet(self):
        return self.core.is_quiet()

    def reconfigure(self, settings):
        self.post(startd_events.Reconfigured(settings))

    def leftovers(self):
        """Return the claims and bundles that the core still holds."""
        return [*self.core._claims.by_id, *self.core._bundles.by_id]

    def step(self, events, now):
        effects = self.core.step(events, now)
        if not (effects and isinstance(save := effects[0], startd_events.Save)):
            return effects
        if self.survives() and not self.host.is_disk_full:
            self.host.saved = save.saved
        return effects[1:] + [Send(client, Done()) for client in save.clients]

    def perform(self, effect):
        match effect:
            case startd_events.Measure():
                self.post(self._measure())
            case startd_events.DialSchedds(addresses):
                self.link_to_exactly(addresses, self._schedds)
                self._schedds = addresses
            case WantWorkers(names):
                self.keep_workers(names)
            case startd_events.KillStarter(name):
                if starter := self.host.processes.get(name):
                    self.world.tell(starter, "killed at the startd's request")
                    starter.die()
            case _:
                super().perform(effect)

    def _measure(self):
        """The machine's owner comes and goes for as long as the storm lasts."""
        idle_s = 0 if self.world.is_stormy and self.world.happens(0.3) else 3600
        return startd_events.Measured(0.0, idle_s, idle_s, 0 if self.host.is_disk_full else 10**7, 720, 3)
