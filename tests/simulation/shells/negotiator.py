"""The negotiator's shell, modelled without sockets, files or threads."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.claims import Match
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.negotiator.accounting.accountant import Accountant, SaveUsage, UsageSaved
from pybatchd.daemons.negotiator.accounting.limit_holders import HoldersSaved, LimitHolders, SaveHolders
from pybatchd.daemons.negotiator.accounting.usage import UsageTable
from pybatchd.daemons.negotiator.core import Negotiator, Reconfigured
from pybatchd.daemons.negotiator.inventory.schedds import Dial, DialFailed, HangUp
from pybatchd.daemons.runtime.events import Send
from simulation.network import Process


class HoldersFile:
    def __init__(self):
        self.holdings = []
        # The schedds whose holdings could not be saved, because the disk was full.
        self.missed = set()


class NegotiatorShell(Process):
    role = Role.NEGOTIATOR

    def __init__(self, host, name):
        super().__init__(host, name)
        accountant = Accountant(UsageTable(dict(host.accounts), host.now().steady), [])
        ad = ClassAd({"MyType": "Negotiator", "Name": host.name, "MyAddress": host.address_of(name)})
        self._file = vars(host).setdefault("holders_file", HoldersFile())
        self.core = Negotiator(
            host.settings[name],
            accountant,
            LimitHolders(self._file.holdings),
            ad,
            f"n{next(self.world.numbers)}",
        )
        self.stay_linked("collector")

    def reconfigure(self, settings):
        self.post(Reconfigured(settings))

    def step(self, events, now):
        effects = self.core.step(events, now)
        for effect in effects:
            if isinstance(effect, Send) and isinstance(effect.message, Match):
                reported = {each.name for each in self.core._schedds if each.limits_in_use is not None}
                recorded = {host.name for host in self.world.submit_hosts} - self._file.missed
                self.world.auditor.schedds_known_at[effect.message.id] = reported | recorded
        return effects

    def perform(self, effect):
        match effect:
            case Dial(address):
                self.stay_linked(address, lambda: self.post(DialFailed(address, "nothing answers")))
            case HangUp(address):
                self.hang_up(address)
            case SaveHolders(holdings):
                if self.host.is_disk_full:
                    self._file.missed.update(schedd for schedd, _ in holdings)
                else:
                    self._file.holdings = holdings
                self.post(HoldersSaved(effect))
            case SaveUsage() if self.host.is_disk_full:
                self.post(UsageSaved(effect, "the disk is full"))
            case SaveUsage():
                self.host.accounts = dict(effect.accounts)
                self.post(UsageSaved(effect))
            case _:
                super().perform(effect)
