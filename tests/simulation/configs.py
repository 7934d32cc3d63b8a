"""The configurations that a simulated pool draws from, read by the product's own loader."""

import functools
import tempfile
from pathlib import Path

from pybatchd.common.config import load_config
from pybatchd.daemons.negotiator import settings as negotiator
from pybatchd.daemons.schedd import settings as schedd
from pybatchd.daemons.startd.model import settings as startd

_READERS = {"negotiator": negotiator, "schedd": schedd, "startd": startd}
_EVERYWHERE = "UID_DOMAIN = lab; FILESYSTEM_DOMAIN = lab"
_RETRY_SETTINGS = "RETRY_ELSEWHERE_WAIT = 5; REST_AFTER_FAILURES = 1; REST_TIME = 10; REST_MAX_TIME = 40"
_HARMLESS_POLICIES = (
    "CLAIM_WORKLIFE = 5",
    "WANT_SUSPEND = (CurrentTime - JobStart) < 90 && MY.Missing; PREEMPT = 1 / 0",
    "WANT_SUSPEND = true; SUSPEND = KeyboardIdle < 60; CONTINUE = KeyboardIdle > 60",
)
_EVICTING_POLICIES = (
    "START = KeyboardIdle > 60; PREEMPT = KeyboardIdle < 60; MAXJOBRETIREMENTTIME = 3",
    "IS_OWNER = KeyboardIdle < 60; PREEMPT = KeyboardIdle < 60; WANT_HOLD = true",
    "WANT_SUSPEND = true; SUSPEND = KeyboardIdle < 60; CONTINUE = false; MAX_POLICY_SUSPEND_TIME = 7",
    "RANK = TARGET.IsUrgent =?= true",
)
_STATIC_SLOTS = "NUM_SLOTS = 2"


def draw_settings(host, daemon):
    world = host.world
    if daemon == "negotiator":
        preempts = not world.is_gentle and world.happens(0.3)
        world.compares_clocks |= preempts
        rule = "RemoteUserPrio > 1.2 * SubmitterUserPrio && time() - JobStart > 30" if preempts else "false"
        text = f"LICENCE_LIMIT = {world.licences}; PRIORITY_HALFLIFE = 60; PREEMPTION_REQUIREMENTS = {rule}"
    elif daemon == "schedd":
        lease_s = 2400 if world.is_gentle else world.chance.choice([6, 6, 15, 40])
        text = f"JOB_DEFAULT_LEASE_DURATION = {lease_s}; MAX_HISTORY_JOBS = {host.history_jobs}; "
        text += "PERIODIC_EXPR_INTERVAL = 4; JOB_STOP_GRACE_TIME = 4"
    else:
        policy = world.chance.choice(_HARMLESS_POLICIES + (() if world.is_gentle else _EVICTING_POLICIES))
        # The first execute host always has room for the largest job.
        layout = _STATIC_SLOTS if host is not world.execute_hosts[0] and world.happens(0.4) else ""
        text = f"NUM_CPUS = {host.cpus}; MEMORY = 1024; MACHINEMAXVACATETIME = 5; {policy}; {layout}"
    world.tell(f"{host}/{daemon}", f"is configured with {text}")
    return read_settings(daemon, text)


@functools.cache
def read_settings(daemon, text):
    """`text` has a semicolon between lines."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pool.conf")
        file.write_text(f"{_EVERYWHERE}; {_RETRY_SETTINGS}; {text}\n".replace("; ", "\n"), encoding="utf-8")
        config = load_config(folder, daemon.upper(), root_file=str(file), environment={})
    return _READERS[daemon].read_settings(config)
