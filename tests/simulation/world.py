"""Virtual time, randomness, the hosts, and the story: the record of what happened."""

import heapq
import itertools
import random
import zlib
from collections import Counter

from pybatchd.daemons.runtime.events import Now
from simulation.master import Master
from simulation.violations import ViolationError

_EPOCH = 1_800_000_000.0
_MOST_ACTIONS = 200_000


class World:
    """The clock, the agenda of future actions, and all state that the hosts share."""

    def __init__(self, seed, folder, tells_messages=False):
        self.chance = random.Random(seed)
        self.folder = folder
        self.tells_messages = tells_messages
        # If true, each core checks its own indexes after every step.
        self.validates = True
        # If true, a schedd does so only after the steps that commit.
        self.is_quick = False
        self.time = 0.0
        self.is_stormy = True
        # If true, links and launches are so quick that short jobs are bundled.
        self.is_fast = False
        # If true, a policy compares one host's time stamp with another host's clock.
        self.compares_clocks = False
        self.hosts = []
        # The host and daemon that listen at each address.
        self.addresses = {}
        # Pairs of hosts: nothing gets from the first to the second.
        self.cuts = Counter()
        self.story = []
        self.counts = Counter()
        # A hash of every byte sent and of when it was sent. Two runs of one seed have the same fingerprint.
        self.fingerprint = 0
        self.numbers = itertools.count(1)
        # This is called as a job is handed over, starts or ends, when a fault on these hosts does most harm.
        self.on_critical_moment = lambda hosts, job=None: None
        self._agenda = []
        self._blocked = []

    def after(self, delay_s, action, *arguments):
        heapq.heappush(self._agenda, (self.time + delay_s, next(self.numbers), action, arguments))

    def when_unblocked(self, action, *arguments):
        self._blocked.append((action, arguments))

    def unblock(self):
        """Retry, in random order, every action that a pause or a network cut has blocked."""
        blocked, self._blocked = self._blocked, []
        for action, arguments in blocked:
            self.after(self.chance.uniform(0, 0.02), action, *arguments)

    def run_for(self, seconds):
        end = self.time + seconds
        while self._agenda and self._agenda[0][0] <= end:
            self.time, number, action, arguments = heapq.heappop(self._agenda)
            if number > _MOST_ACTIONS:
                raise ViolationError("progress", "the pool spins")
            action(*arguments)
        self.time = end

    def happens(self, probability):
        return self.chance.random() < probability

    def span(self, shortest_s, longest_s):
        """Return a random duration. Each order of magnitude in the range is equally likely."""
        return shortest_s * (longest_s / shortest_s) ** self.chance.random()

    def tell(self, who, what):
        self.story.append((self.time, str(who), what))

    def note_sent(self, frame):
        self.counts["messages"] += 1
        self.fingerprint = zlib.crc32(frame, hash((self.fingerprint, self.time)) & 0xFFFFFFFF)


class Host:
    """A machine: its clocks, its processes, and the faults that it now suffers."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.is_up = self.is_awake = True
        self.is_disk_full = False
        # If true, every job fails here at once.
        self.is_broken = False
        # A full disk or a power loss can destroy the starter's record of which runs it has started.
        self.may_have_lost_journals = False
        self.repeats_itself = False
        self.wall_offset_s = world.chance.uniform(-2, 2)
        self.processes = {}
        self.master = None
        # The shell class of each kind of daemon on this host, and the daemons that listen at an address.
        self.programs, self.installed = {}, []
        # The runs that have a sandbox on its disk, by starter.
        self.sandboxes = {}
        self._clock_rate = world.chance.uniform(0.99, 1.01)
        self._booted_at = -world.chance.uniform(100, 10_000)
        world.hosts.append(self)

    def __str__(self):
        return self.name

    def now(self):
        time = self.world.time
        return Now(_EPOCH + time + self.wall_offset_s, (time - self._booted_at) * self._clock_rate)

    def seconds_until(self, steady):
        return (steady - self.now().steady) / self._clock_rate

    def address_of(self, daemon):
        port = 9000 + self.installed.index(daemon)
        address = f"<192.0.2.{self.world.hosts.index(self) + 1}:{port}>"
        self.world.addresses[address] = self, daemon
        return address

    def reaches(self, other):
        return not self.world.cuts[self, other]

    def boot(self):
        if not self.is_up:
            self.is_up, self._booted_at = True, self.world.time - 10
        self.master = Master(self)
        if "mute" in self.programs:
            self.programs["mute"](self, "mute")

    def halt(self, is_silent):
        """End every process. After a silent halt the other hosts are not told."""
        self.is_up, self.master = False, None
        for process in list(self.processes.values()):
            process.die(is_silent)
