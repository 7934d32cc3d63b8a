"""The schedd's core and its real store, on a clock that the test moves."""

from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.config import load_config
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.claims import ClaimGranted
from pybatchd.common.protocol.messages.queue import (
    ActOnJobs,
    NewCluster,
    QueryJobs,
    ReserveClusters,
    Selection,
    Submit,
)
from pybatchd.common.protocol.messages.runs import BundlesHere, RunEnded, RunsEnded, StartBundle
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Connected, Log, Now, Peer, Received, Send
from pybatchd.daemons.schedd.model.context import ScheddIdentity
from pybatchd.daemons.schedd.recovery import RecoveringSchedd
from pybatchd.daemons.schedd.settings import read_settings
from pybatchd.daemons.schedd.store.database import Store

JOB = {"JobUniverse": 5, "Cmd": "/bin/true", "Iwd": "/work", "Requirements": True, "RequestMemory": 128}
SLOT = {"Name": "slot1@host", "Cpus": 1, "Memory": 128, "Disk": 1000, "Requirements": True}


def client(account, **fields):
    return Peer(Role.CLIENT, "", account, **fields)


class SentRun(NamedTuple):
    """One run of a StartBundle, with its job's whole ad."""

    run: str
    job_id: str
    job: ClassAd
    bundle: str
    claim: str
    ticket: str


def runs_in(messages):
    return [
        SentRun(run.run, run.job_id, start.ad_of(run), start.bundle, start.claim, start.ticket)
        for start in messages
        if isinstance(start, StartBundle)
        for run in start.runs
    ]


class ModelSchedd:
    def __init__(self, folder, config="", is_system_pool=False):
        self.home = Home(folder)
        self.home.create()
        (self.home.config_folder / "test.conf").write_text(f"UID_DOMAIN = lab\n{config}\n", encoding="utf-8")
        self.time = 1_800_000_000.0
        self.alice = client("alice")
        self.effects = []
        self._is_system_pool = is_system_pool
        self._store = Store(self.home.state_folder / "queue.sqlite")
        self._lives = 0
        self.restart()

    def restart(self):
        """Start a new schedd as after `kill -9`, with only what was committed."""
        self._lives += 1
        life = str(self._lives)
        identity = ScheddIdentity(
            "submit", "<127.0.0.1:9>", life, "pool", self._is_system_pool, life.encode(), self.home.spool_of
        )
        settings = read_settings(load_config(self.home.path, "SCHEDD"))
        self.schedd = RecoveringSchedd(identity, settings, self._store, Now(self.time, self.time))

    def step(self, *events, commit=True):
        changes, effects = self.schedd.step(list(events), Now(self.time, self.time))
        if not commit:
            return []
        self._store.commit(changes, self.schedd.settings.max_history_jobs)
        self.schedd.committed(changes, effects)
        self.schedd.validate()
        self.effects += effects
        return effects

    def tell(self, peer, *messages):
        """Run a step with these messages from the peer, and return what the peer gets back.

        A bare RunEnded is sent as a result of its run's bundle.
        """
        if any(isinstance(each, RunEnded) for each in messages):
            bundles = {run.run: each.bundle for each in self.sent(StartBundle) for run in each.runs}
            messages = [RunsEnded(bundles[m.run], [m]) if isinstance(m, RunEnded) else m for m in messages]
        effects = self.step(*(Received(peer, message) for message in messages))
        return [each.message for each in effects if isinstance(each, Send) and each.peer is peer]

    def ask(self, peer, request):
        answers, deadline = self.tell(peer, request), self.time + 600
        while not answers:
            assert self.time < deadline, f"no answer to {request}"
            self.time += 1
            answers = self.tell(peer)
        return answers[0]

    def submit(self, count=1, by=None, key=None, parent=None, **attributes):
        by = by or self.alice
        cluster = self.ask(by, ReserveClusters(1)).first
        new = NewCluster(cluster, ClassAd(JOB | attributes), [ClassAd() for _ in range(count)])
        return self.ask(by, Submit(key or f"key-{cluster}", [new], parent))

    def act(self, action, *ids, by=None):
        return self.ask(by or self.alice, ActOnJobs(action, Selection(list(ids))))

    def jobs(self, by=None, constraint="", history=False):
        jobs, cursor = [], ""
        while cursor is not None:
            query = QueryJobs(Selection(constraint=constraint), history, cursor=cursor)
            page = self.schedd.answer(by or self.alice, query, Now(self.time, self.time))
            jobs, cursor = jobs + page.jobs, page.next
        return jobs

    def connect(self, role, name="host", dialled="", account="pool"):
        peer = Peer(role, name, account, dialled)
        self.step(Connected(peer))
        return peer

    def start_one(self, name="host", submitter="alice@lab"):
        """Have a new startd grant one claim. Return it, and the run that the schedd started there."""
        startd = self.connect(Role.STARTD, name)
        sent = self.tell(
            startd, BundlesHere([]), ClaimGranted("claim", "match", submitter, "", ClassAd(SLOT))
        )
        return startd, runs_in(sent)[0]

    def sent(self, kind):
        return [
            each.message for each in self.effects if isinstance(each, Send) and isinstance(each.message, kind)
        ]

    def sent_runs(self):
        return runs_in(self.sent(StartBundle))

    def logged(self, event):
        return [each.fields for each in self.effects if isinstance(each, Log) and each.event == event]
