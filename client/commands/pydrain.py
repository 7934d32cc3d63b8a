"""pydrain: empty a machine, and keep it empty."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.machine import CancelDrain, DrainMachine, DrainSpeed
from pybatchd.hosts.startd_orders import ask_startd, host_of
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.fields import parse_argument
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    "pydrain",
    "[options] [MACHINE]",
    "Empty a machine, by default this one, and start no job on it until the drain is cancelled.\n"
    "Evicted jobs return to the queue. A drain outlives a restart.",
    'pydrain -reason "new disk"\npydrain -cancel',
    [
        Flag(
            "cancel",
            "stop draining, and end the rest that a machine takes after failures",
            excludes=("speed", "reason", "resume-on-completion", "check"),
        ),
        Flag("graceful", "give jobs their retirement and vacate times (the default)", group="speed"),
        Flag("quick", "give jobs their vacate time only", group="speed"),
        Flag("fast", "kill jobs at once", group="speed"),
        Flag("reason", "advertise this as DrainReason", "TEXT"),
        Flag("resume-on-completion", "take jobs again once the machine is empty"),
        Flag("check", "drain only if this is true on every slot", "EXPR"),
        Flag("request-id", "cancel only the drain with this DrainingRequestId", "ID", needs=("cancel",)),
        POOL_FLAG,
    ],
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    if len(arguments.words) > 1:
        raise UserError("more than one machine was named.", "Drain one at a time.")
    machine = "".join(arguments.words)
    cancels = arguments.has("cancel")
    request = (
        CancelDrain(request_id=arguments.value("request-id") or "") if cancels else _drain_request(arguments)
    )
    home = home_from(arguments)
    host, machine_there = host_of(home, machine)
    ask_startd(home, host, request.replace(machine=machine_there))
    # A slot's name stands for its whole machine.
    subject = printable(machine_there.rpartition("@")[2]) or "This machine"
    if cancels:
        print(f"{subject} is no longer draining or resting.")
    else:
        until = "it is empty" if arguments.has("resume-on-completion") else "`pydrain -cancel`"
        print(f"{subject} is draining, and starts no job until {until}.")
    return 0


def _drain_request(arguments: Arguments) -> DrainMachine:
    check = arguments.value("check")
    return DrainMachine(
        speed=next(filter(arguments.has, DrainSpeed), DrainSpeed.GRACEFUL),
        reason=arguments.value("reason") or "",
        resume_on_completion=arguments.has("resume-on-completion"),
        check="" if check is None else parse_argument(check, "the check").text,
    )
