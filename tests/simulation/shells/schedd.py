"""The schedd's shell, modelled without sockets, files or threads."""

import math
from pathlib import Path
from unittest import mock

from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import WantWorkers
from pybatchd.daemons.schedd.model.context import ScheddIdentity
from pybatchd.daemons.schedd.recovery import RecoveringSchedd
from pybatchd.daemons.schedd.requests import bulk_actions, dag_watch
from pybatchd.daemons.schedd.store.database import CommitError, Store
from simulation.network import POOL_ACCOUNT, Process
from simulation.shells.worker_keeper import WorkerKeeper


def new_store():
    store = Store(Path(":memory:"))
    store._db.execute("UPDATE queue SET identity = 'q'")
    return store


def use_small_slices(stack):
    """Make the few jobs of a simulated pool take the paths that thousands do, until the stack is closed."""
    for module in (bulk_actions, dag_watch):
        stack.enter_context(mock.patch.object(module, "SLICE", 1))


def leftover_tables(store):
    """Return the tables that should be empty in a settled pool, and are not."""
    tables = ("log_chunks", "bundles", "intents", "outcomes", "spans")
    return [table for table in tables if store._db.execute(f"SELECT 1 FROM {table}").fetchone()]


class ScheddShell(WorkerKeeper):
    role = Role.SCHEDD

    def __init__(self, host, name):
        super().__init__(host, name)
        life = str(next(self.world.numbers))
        identity = ScheddIdentity(
            name=host.name,
            address=host.address_of(name),
            incarnation=life,
            account=POOL_ACCOUNT,
            is_system_pool=self.world.is_system_pool,
            secret=life.encode(),
            spool_of=lambda user, job: f"/spool/{user}/{job}",
            find_starters=self.find_starters,
        )
        self.core = RecoveringSchedd(identity, host.settings[name], host.store, host.now())
        self.stay_linked("collector")

    @property
    def is_quiet(self):
        return self.core.is_quiet

    def reconfigure(self, settings):
        self.post(settings)

    def step(self, events, now):
        successes = self.world.auditor.successes_in(self.host, events)
        changes, effects = self.core.step(events, now)
        self.skips_validation = self.world.is_quick and not changes
        if changes:
            if not self.survives():
                return []
            store = self.host.store
            store._db.execute(f"PRAGMA query_only = {self.host.is_disk_full}")
            try:
                store.commit(changes, self.core.settings.max_history_jobs)
            except CommitError as error:
                return self.core.commit_failed(str(error), now)
            self.world.auditor.committed(self.host, changes)
        self.core.committed(changes, effects)
        self.world.auditor.check_kept(successes)
        return effects

    def perform(self, effect):
        if isinstance(effect, WantWorkers):
            self.keep_workers(effect.names)
        else:
            super().perform(effect)


class MuteSchedd(Process):
    """A schedd that accepts every connection and never answers."""

    role = Role.SCHEDD
    wake_at = math.inf

    def step(self, events, now):
        return []
