"""Finding the pool's hosts and giving them tasks, as the central host's administrator."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.config import Config
from pybatchd.common.config.sources import ConfigSources
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.fleet import AskHosts, HostAnswer, HostTask, TaskKind
from pybatchd.common.protocol.messages.members import SILENCE_S, ListMembers, MemberRow
from pybatchd.common.protocol.roles import HostRole
from pybatchd.hosts.own_tasks import answer_task
from pybatchd.rpc.connect import Connection, connect, matching_names
from pybatchd.terminal.display import printable, show_time

# This many hosts are asked at once, which bounds the size of the reply.
_HOSTS_AT_ONCE = 500


def connect_to_registrar(home: Home) -> Connection:
    if read_membership(home) is None:
        raise UserError(f"the pool in {home.path} has no other hosts.", "`pymaster invite` opens it to them.")
    return connect(home, "registrar")


def list_hosts(home: Home, *, with_revoked: bool = False) -> list[MemberRow]:
    """Return the pool's hosts, the central one first. Only its administrator gets an answer."""
    is_open = read_membership(home) is not None
    with connect(home, "registrar" if is_open else "collector") as collector:
        rows = collector.ask(ListMembers()).members
    return [row for row in rows if row.role != HostRole.USER and (with_revoked or row.state != "revoked")]


def find_host(home: Home, name: str) -> MemberRow:
    """Return the host with this name in any letter case, either whole or up to its first dot."""
    rows = sorted(list_hosts(home, with_revoked=True), key=lambda row: row.state == "revoked")
    found = matching_names(name, {row.name for row in rows})
    if len(found) != 1:
        problem = f'{"several hosts are" if found else "no host is"} named "{name[:200]}".'
        raise UserError(problem, "`pymaster hosts` lists them.")
    return next(row for row in rows if row.name in found)


def ask_hosts(home: Home, hosts: list[MemberRow], task: HostTask) -> dict[str, HostAnswer]:
    """Return each host's answer. One that is known to be out of reach is not waited for."""
    answers, to_ask = {}, []
    for host in hosts:
        if host.role == HostRole.CENTRAL:
            answers[host.name] = answer_task(home, task)
        elif problem := why_out_of_reach(host):
            answers[host.name] = HostAnswer(problem=problem)
        else:
            to_ask.append(host.name)
    for first in range(0, len(to_ask), _HOSTS_AT_ONCE):
        with connect(home, "registrar") as registrar:
            answers |= registrar.ask(AskHosts(to_ask[first : first + _HOSTS_AT_ONCE], task)).answers
    return {host.name: answers[host.name] for host in hosts}


def why_out_of_reach(host: MemberRow) -> str:
    if host.state == "connected" and time.time() - host.last_contact <= SILENCE_S:
        return ""
    state = "silent" if host.state == "connected" else host.state
    when = show_time(host.last_contact)
    return f"it is {state}, and was last heard from at {when}." if host.last_contact else f"it is {state}."


def read_report(answer: HostAnswer, *shape: type | tuple[type, ...]) -> list[list[Any]]:
    """Return the answer's rows, whose cells have these types. Raise UserError if the task failed."""
    if answer.problem:
        raise UserError(printable(answer.problem), printable(answer.remedy))
    try:
        rows: list[list[Any]] = json.loads("".join(answer.report))
        if all(isinstance(*pair) for row in rows for pair in zip(row, shape, strict=True)):
            return rows
    except (ValueError, TypeError, RecursionError):
        pass
    raise UserError("its answer cannot be read.")


def ask_host(home: Home, name: str, task: HostTask, *shape: type) -> list[list[Any]]:
    host = find_host(home, name)
    answer = ask_hosts(home, [host], task)[host.name]
    try:
        return read_report(answer, *shape)
    except UserError as error:
        raise UserError(f"{host.name}: {error.problem}", error.remedy) from None


def config_of(home: Home, name: str, daemon: str) -> Config:
    """Return the settings that a host's daemon runs with. They were expanded there."""
    sources = ConfigSources(str(home.path), os.environ, daemon or "master")
    task = HostTask(TaskKind.CONFIG, daemon)
    for setting, text, path, line in ask_host(home, name, task, str, str, str, int):
        # The paths of the shipped files differ from host to host.
        shipped = None if path else sources.shipped.get(setting)
        sources.table.define_literal(setting, text, shipped.where if shipped else Location(path, line))
    return Config(sources)
