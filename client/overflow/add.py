"""`pyoverflow add`: checks the request with Slurm and the pool, and submits the allocator."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable

from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.config import Config, load_config
from pybatchd.common.macros import literal
from pybatchd.common.platform.account import account_name, is_superuser
from pybatchd.common.pool.home import HOME_VARIABLE, Home, find_home
from pybatchd.common.pool.security.guests import MAX_GUESTS_OF_A_PARTY, MAX_USERS_OF_A_GUEST
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.roles import HostRole
from pybatchd.common.submit import Cluster, read_submit, submit_context
from pybatchd.common.textfile import read_text
from pybatchd.hosts.joining import open_pool, start_tls_listeners
from pybatchd.jobs.submit_request import submit
from pybatchd.overflow.offer import PARTY_PREFIX
from pybatchd.overflow.pool_view import keep_guests
from pybatchd.overflow.records import SAVED_RUNS_ATTRIBUTE, SPEC_ATTRIBUTE, AllocationSpec, Timing, to_text
from pybatchd.overflow.sbatch_options import refuse_conflicts
from pybatchd.overflow.service_attributes import service_attributes
from pybatchd.overflow.slurm import Slurm, SlurmError
from pybatchd.rpc.connect import connect
from pybatchd.terminal.cli import Arguments, warn
from pybatchd.terminal.display import printable

_COMMAND_NOT_FOUND = 127
_MAX_CRASHES_IN_A_ROW = 20
_MAX_CONFIG_CHARACTERS = 2**15
_USER = re.compile(r"[\w.$-]{1,64}(@[\w.-]{1,200})?", re.ASCII)
_JOB = f"""
universe = scheduler
executable = $(python)
arguments = -P -m pybatchd.overflow.allocator
getenv = true
on_exit_remove = ExitBySignal =!= true && ExitCode == 0
on_exit_hold = NumJobCompletions - {SAVED_RUNS_ATTRIBUTE} >= {_MAX_CRASHES_IN_A_ROW}
on_exit_hold_reason = strcat("The allocator died {_MAX_CRASHES_IN_A_ROW} times in a row. See ", Err, ".")
My.CleansUpOnRemoval = true
My.{SAVED_RUNS_ATTRIBUTE} = 0
My.JobBatchName = "pyoverflow"
queue
"""


def add(arguments: Arguments, sbatch_options: list[str]) -> int:
    if [word.lower() for word in arguments.words] != ["slurm"]:
        problem = "name the kind of cluster, which can only be slurm, and put sbatch's options after --."
        raise UserError(problem, "For example: pyoverflow add slurm --time-limit 1h -- --partition=short")
    home = find_home()
    config = load_config(home.path)
    spec = _read_spec(arguments, sbatch_options, config)
    _check_pool(home)
    _check_cluster(spec)
    was_closed = read_membership(home) is None
    open_pool(home)
    addresses, _ = keep_guests(home, spec, {})
    start_tls_listeners(home)
    (queued,) = submit(home, lambda next_id: [_allocator_job(home, config, spec, next_id)])
    places = ", ".join(address.as_typed for address in addresses)
    print(f"{'The pool is now open, and workers' if was_closed else 'Workers'} will dial {places}.")
    print(f"Added borrowing {queued.id}. `pyoverflow list` shows its workers.")
    return 0


def _read_spec(arguments: Arguments, sbatch_options: list[str], config: Config) -> AllocationSpec:
    time_limit = arguments.value("time-limit")
    if time_limit is None:
        raise UserError("say how long each worker may run.", "For example: --time-limit 1h")
    if time_limit.isdecimal():
        raise UserError("--time-limit needs a unit.", f"Give such as {time_limit}m or {time_limit}h.")
    max_workers = arguments.integer("max-workers", least=1) or 1
    if max_workers > MAX_GUESTS_OF_A_PARTY:
        raise UserError(f"--max-workers can be at most {MAX_GUESTS_OF_A_PARTY}.", "Ask for larger workers.")
    refuse_conflicts(sbatch_options)
    try:
        via = shlex.split(arguments.value("via") or "")
    except ValueError:
        raise UserError("--via has a quote that is not closed.", "Quote it as for a shell.") from None
    return AllocationSpec(
        party=PARTY_PREFIX + os.urandom(4).hex(),
        # Slurm counts in whole minutes.
        time_limit_s=math.ceil(parse_duration_flag(time_limit, "time-limit") / 60) * 60,
        max_workers=max_workers,
        idle_timeout_s=parse_duration_flag(arguments.value("idle-timeout") or "5m", "idle-timeout"),
        users=_read_users(arguments, config.text("UID_DOMAIN") or ""),
        pace=Timing(
            config.number("OVERFLOW_INTERVAL"),
            config.number("OVERFLOW_SLURM_INTERVAL"),
            config.number("OVERFLOW_COMMAND_TIMEOUT"),
            config.number("OVERFLOW_JOIN_TIMEOUT"),
            config.number("OVERFLOW_BACKOFF"),
        ),
        python=arguments.value("python") or ("python3" if via else sys.executable),
        sbatch_options=sbatch_options,
        via=via,
        start_hook=arguments.value("start-hook") or "",
        stop_hook=arguments.value("stop-hook") or "",
        config=_read_config(path) if (path := arguments.value("config")) else "",
    )


def _read_users(arguments: Arguments, domain: str) -> list[str]:
    names = " ".join(arguments.values("users")).replace(",", " ").split()
    own = f"{account_name()}@{domain}"
    for name in names or [""] * arguments.has("users"):
        if names != ["*"] and not _USER.fullmatch(name):
            problem = f'"{printable(name[:80])}" is not a user\'s name.'
            raise UserError(problem, "Give such as --users ann,bob@remote, or '*' for everybody.")
    if len(names) > MAX_USERS_OF_A_GUEST:
        raise UserError(f"--users can name at most {MAX_USERS_OF_A_GUEST}.", "'*' stands for everybody.")
    users = sorted({name if "@" in name else f"{name}@{domain}" for name in names or [own]})
    if users != [own] and not arguments.has("may-act-as-me"):
        raise UserError(
            "the other users' jobs would run under your account on the cluster, and could read your files.",
            "Add --may-act-as-me if you trust them with that, or leave out --users.",
        )
    return [] if names == ["*"] else users


def _read_config(path: str) -> str:
    text = read_text(path, "config file")
    if len(text) > _MAX_CONFIG_CHARACTERS:
        raise UserError(f"{path} has more than {_MAX_CONFIG_CHARACTERS:,} characters.", "Shorten it.")
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(folder, "STARTD", root_file=path, environment={})
    config.refuse_mistakes()
    for notice in config.warnings:
        warn(notice)
    return text


def _check_pool(home: Home) -> None:
    membership = read_membership(home)
    if membership and membership.host_role is not HostRole.CENTRAL:
        raise UserError("only the central host can borrow.", f"Run this on {membership.central_name}.")
    connect(home, "schedd").close()
    if membership is None and home.is_system and not is_superuser():
        raise UserError("the pool is closed to other hosts.", "Root opens it with `pymaster invite`.")


def _check_cluster(spec: AllocationSpec) -> None:
    slurm = Slurm(spec, os.environ)
    try:
        slurm.check()
    except SlurmError as error:
        is_absent = error.status == _COMMAND_NOT_FOUND
        hint = " If Slurm is on another host, give --via 'ssh HOST'." * (is_absent and not spec.via)
        raise UserError(printable(error.problem), f"Nothing was added.{hint}") from None
    if not spec.start_hook and not slurm.has_pybatchd():
        problem = f"{spec.python} cannot import pybatchd where sbatch runs, so workers will likely fail."
        warn(Notice(problem, "Install this version of it there, and give --python or --start-hook."))


def _allocator_job(home: Home, config: Config, spec: AllocationSpec, next_id: Callable[[], int]) -> Cluster:
    """Build the allocator's job. The spec and paths go straight into the ad, so no macro is expanded."""
    environment = {**os.environ, HOME_VARIABLE: str(home.path)}
    context = submit_context(config, str(home.path), environment, time.time())
    context = context._replace(definitions=[("python", literal(sys.executable))])
    (job,) = read_submit(_JOB, "pyoverflow", context).clusters(next_id)
    owner = f"{account_name()}@{config.text('UID_DOMAIN')}" if home.is_system else ""
    job.ad.update({SPEC_ATTRIBUTE: to_text(spec), "Err": str(home.log_folder / owner / "overflow.stderr")})
    job.ad.update(service_attributes(spec, job.id, None))
    return job
