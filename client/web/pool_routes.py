"""The requests about the pool as a whole, and about the visitor's login."""

from __future__ import annotations

from starlette.requests import Request

from pybatchd.common.protocol.messages.machine import CancelDrain, DrainMachine, DrainSpeed
from pybatchd.web import machines, session, usage
from pybatchd.web.fair_share import describe_shares
from pybatchd.web.health import describe_daemons, describe_report
from pybatchd.web.parameters import Handler, one_of, option
from pybatchd.web.pool_client import Json, PoolClient


def _span(request: Request) -> int:
    return int(one_of(option(request, "span") or "3600", [*map(str, usage.SPANS_S)]))


def _action(request: Request) -> str:
    return one_of(option(request, "action"), machines.ACTIONS)


def _act_on_machine(pool: PoolClient, request: Request) -> Json:
    speed = DrainSpeed(one_of(option(request, "speed") or DrainSpeed.GRACEFUL, machines.SPEEDS))
    drain = DrainMachine(speed=speed, reason=option(request, "reason"))
    order = drain if _action(request) == "drain" else CancelDrain(request_id=option(request, "drain"))
    return {"message": machines.act(pool, option(request, "name"), order)}


QUERIES: dict[str, Handler] = {
    "session": lambda pool, _: session.describe_session(pool),
    "pool": lambda pool, _: usage.describe_present(pool),
    "usage": lambda pool, request: usage.describe_use(pool, _span(request)),
    "users": lambda pool, request: usage.describe_users(pool, _span(request)),
    "machines": lambda pool, request: machines.describe_machines(pool, option(request, "search")),
    "machine": lambda pool, request: machines.describe_machine(pool, option(request, "name")),
    "machines/{name}/plan": lambda pool, request: machines.plan(
        pool, option(request, "name"), _action(request)
    ),
    "shares": lambda pool, _: describe_shares(pool),
    "daemons": lambda pool, _: describe_daemons(pool),
    "report": lambda pool, request: describe_report(pool, option(request, "name")),
}
ACTIONS: dict[str, Handler] = {
    "login": lambda pool, _: session.log_in(pool),
    "logout": lambda pool, _: session.log_out(pool),
    "machines/{name}/{action}": _act_on_machine,
}
