"""pydrain: empty a machine, and keep it empty."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.errors import UserError
from pybatchd.hosts.startd_orders import host_of, order_startd
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.fields import parse_argument
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    "pydrain",
    "[options] [MACHINE]",
    "Empty a machine, by default this one, and start no job on it until the drain is cancelled.\n"
    "Evicted jobs return to the queue. A drain outlives a restart.",
    'pydrain -reason "new disk"\npydrain -cancel',
    [
        Flag("cancel", "stop draining, and end a rest"),
        Flag("graceful", "give jobs their retirement and vacate times (the default)"),
        Flag("quick", "give jobs their vacate time only"),
        Flag("fast", "kill jobs at once"),
        Flag("reason", "advertise this as DrainReason", "TEXT"),
        Flag("resume-on-completion", "take jobs again once the machine is empty"),
        Flag("check", "drain only if this is true on every slot", "EXPR"),
        Flag("request-id", "with -cancel: cancel only the drain with this DrainingRequestId", "ID"),
        POOL_FLAG,
    ],
)
_SPEEDS = ("graceful", "quick", "fast")
_CANCEL_FLAGS = ("cancel", "request-id")


def _drain(arguments: Arguments) -> int:
    if len(arguments.words) > 1:
        raise UserError("more than one machine was named.", "Drain one at a time.")
    machine = "".join(arguments.words)
    cancels = arguments.has("cancel")
    for flag in arguments.flags:
        if flag.name != "pool" and (flag.name in _CANCEL_FLAGS) != cancels:
            raise UserError(f"-{flag.name} {'does not go with' if cancels else 'needs'} -cancel.")
    request = _cancellation(arguments) if cancels else _order(arguments)
    home = home_from(arguments)
    host, machine_there = host_of(home, machine)
    order_startd(home, host, "CancelDrain" if cancels else "DrainMachine", machine=machine_there, **request)
    print(f"Sent request to {'cancel draining on' if cancels else 'drain'} {machine or 'the local startd'}")
    return 0


def _cancellation(arguments: Arguments) -> dict[str, object]:
    return {"request_id": arguments.value("request-id") or ""}


def _order(arguments: Arguments) -> dict[str, object]:
    speeds = [flag.name for flag in arguments.flags if flag.name in _SPEEDS]
    check = arguments.value("check")
    return {
        "speed": speeds[-1] if speeds else "graceful",
        "reason": arguments.value("reason") or "",
        "resume_on_completion": arguments.has("resume-on-completion"),
        "check": "" if check is None else parse_argument(check, "the check").text,
    }


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_drain, argv)
