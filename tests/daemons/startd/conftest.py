"""The startd's core among fake peers, on a clock that the test moves."""

import itertools
import textwrap

import attrs
import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.config import load_config
from pybatchd.common.protocol.frames import FrameReader
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.messages.claims import ClaimGranted, Match, MatchAnswer
from pybatchd.common.protocol.messages.runs import (
    BundledRun,
    BundlesHere,
    JobKind,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    StartBundle,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import decode, encode
from pybatchd.daemons.runtime.events import Connected, Disconnected, Log, Now, Peer, Received, Send
from pybatchd.daemons.startd.core import Startd
from pybatchd.daemons.startd.model.events import DialSchedds, Measure, Measured, Probed, Reconfigured, Save
from pybatchd.daemons.startd.model.records import SavedState
from pybatchd.daemons.startd.model.settings import read_settings

EPOCH = 1_800_000_000
JOB = {"JobUniverse": 5, "Requirements": True, "RequestCpus": 1, "RequestMemory": 100, "RequestDisk": 10}
DIALLED = {Role.COLLECTOR: "collector", Role.STARTER: "starter", Role.SCHEDD: "<127.0.0.1:1>"}


def through_the_wire(message):
    reader = FrameReader()
    reader.feed(encode(message))
    return decode(*reader.next_frame())


class Bench:
    def __init__(self, folder, config):
        self._folder = folder
        self._counter = itertools.count(1)
        self.settings = self._read(config)
        self.time = 1000.0
        self.measured = Measured(0.0, 10_000, 10_000, 1_000_000, 600, 2)
        self.saved = SavedState()
        self.logs = []
        self.dialled = frozenset()
        # What the collector holds, by the name before the @.
        self.ads = {}
        # The bundles that the starter has.
        self.starts = {}
        self.signing_key = b""
        self.effects = []
        self.boot()

    def _read(self, config):
        (self._folder / "config.d").mkdir(exist_ok=True)
        text = "NUM_CPUS = 4\nMEMORY = 4096\n" + textwrap.dedent(config)
        (self._folder / "config.d" / "test.conf").write_text(text, encoding="utf-8")
        config = load_config(self._folder, "STARTD", environment={})
        self.warnings = config.warnings
        return read_settings(config)

    def boot(self, peers=(Role.COLLECTOR, Role.STARTER, Role.SCHEDD)):
        """Start a new startd, as after `kill -9`."""
        prefix = f"life{next(self._counter)}"
        self.core = Startd(
            "host",
            "<127.0.0.1:2>",
            prefix,
            self.settings,
            self.saved,
            self.measured,
            self.now,
            self.signing_key,
        )
        self.peers = {Role.CLIENT: Peer(Role.CLIENT, "", "ann")}
        self.sent = {role: [] for role in Role}
        for role in peers:
            self.connect(role)

    @property
    def now(self):
        return Now(EPOCH + self.time, self.time)

    def connect(self, role):
        self.peers[role] = Peer(role, role.value, "ann", DIALLED[role])
        self.feed(Connected(self.peers[role]))
        if role is Role.STARTER:
            self.hear(role, BundlesHere(list(self.starts), list(self.starts.values())))

    def disconnect(self, role):
        self.feed(Disconnected(self.peers.pop(role)))

    def feed(self, *events):
        effects = self.core.step(events, self.now)
        self.core.validate()
        self.effects += effects
        for effect in effects:
            if isinstance(effect, Send):
                self._deliver(effect.peer.role, through_the_wire(effect.message))
            elif isinstance(effect, Log):
                assert effect.event != "internal_error", effect.fields["exception"]
                self.logs.append(effect)
            elif isinstance(effect, Save):
                self.saved = effect.saved
            elif isinstance(effect, DialSchedds):
                self.dialled = effect.addresses
        if Measure() in effects:
            self.feed(self.measured)

    def _deliver(self, role, message):
        self.sent[role].append(message)
        if isinstance(message, StartBundle):
            self.starts[message.bundle] = message
        elif isinstance(message, UpdateAds):
            if message.complete:
                self.ads.clear()
            self.ads |= {ad["Name"].partition("@")[0]: ad for ad in message.ads}
            for key in message.gone:
                self.ads.pop(key.name.partition("@")[0], None)

    def hear(self, role, *messages):
        self.feed(*(Received(self.peers[role], through_the_wire(message)) for message in messages))

    def told(self, role, kind=object):
        """Return the messages of one kind that were sent to that peer since the last call."""
        messages, self.sent[role] = self.sent[role], []
        return [message for message in messages if isinstance(message, kind)]

    def wait(self, seconds):
        end = self.time + seconds
        while self.core.wake_at <= end:
            self.time = max(self.time, self.core.wake_at)
            self.feed()
            assert self.core.wake_at > self.time, "the core would spin"
        self.time = end

    def measure(self, **changes):
        self.measured = attrs.evolve(self.measured, **changes)

    def probe(self, **attributes):
        self.feed(Probed("TEST", attributes))

    def reconfigure(self, config):
        self.settings = self._read(config)
        self.feed(Reconfigured(self.settings))

    def slot_state(self, slot="slot1_1"):
        """Return the slot's State/Activity at the collector, after the wait for activity to be advertised."""
        self.wait(1)
        return f"{self.ads[slot]['State']}/{self.ads[slot]['Activity']}" if slot in self.ads else None

    def lines(self, event):
        return [line.fields for line in self.logs if line.event == event]

    def match(self, slot="slot1", preempts=(), by_priority=False, submitter="ann@host", **job):
        victims = [f"{name}@host" for name in preempts]
        match_id, ad = f"m{next(self._counter)}", ClassAd(JOB | job)
        match = Match(match_id, "host", f"{slot}@host", "schedd", submitter, "g", ad, victims, by_priority)
        self.hear(Role.COLLECTOR, match)
        return match_id

    def answer(self, match_id):
        """Return the match's refusal, an empty string for a grant, or None while there is no answer."""
        answers = [m for m in self.sent[Role.COLLECTOR] if isinstance(m, MatchAnswer) and m.id == match_id]
        assert len(answers) <= 1
        return answers[0].refusal if answers else None

    def claim(self, slot="slot1", **job):
        assert self.answer(self.match(slot, **job)) == ""
        return self.told(Role.SCHEDD, ClaimGranted)[-1].claim

    def send_bundle(self, name, claim, jobs, lease_s=10**6, transfer=False, **fields):
        """Send a bundle of one kind. `jobs` maps the name of each run to its job id."""
        kind = JobKind("kind", ClassAd(fields.pop("job", JOB)))
        runs = [
            BundledRun(run, job_id, 0, ClassAd({"ProcId": n})) for n, (run, job_id) in enumerate(jobs.items())
        ]
        self.hear(Role.SCHEDD, StartBundle(name, [kind], runs, lease_s, transfer, claim=claim, **fields))

    def offer(self, claim, lease_s=10**6, **job):
        """Send a bundle of one announced run. Return the name that the bundle and the run share."""
        run = f"r{next(self._counter)}"
        self.send_bundle(run, claim, {run: "1.0"}, lease_s, job=JOB | job, is_announced=True)
        return run

    def run(self, claim=None, lease_s=10**6, **job):
        run = self.offer(claim or self.claim(**job), lease_s, **job)
        assert self.told(Role.STARTER, StartBundle)[-1].bundle == run
        self.hear(Role.STARTER, RunStarted(run, self.now.wall, 4242))
        return run

    def end(self, run, outcome=RunOutcome.EXITED, **fields):
        self.hear(Role.STARTER, RunsEnded(run, [RunEnded(run, outcome, self.now.wall, **fields)]))

    def results(self):
        """Return the results that the schedd was sent since the last call of `told`."""
        return [row for report in self.told(Role.SCHEDD, RunsEnded) for row in report.ended]


@pytest.fixture
def bench(tmp_path):
    """Return a function that builds a startd of 4 CPUs and 4096 MB from a configuration."""
    return lambda config="": Bench(tmp_path, config)
