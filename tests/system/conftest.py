import contextlib
import os

import pytest

from support.machine import Installation, Machine, why_no_machine
from support.namespaces import ip

_SMALL_AND_QUICK = "NUM_CPUS = 4\nMEMORY = 4096\nPOLLING_INTERVAL = 1"


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    if reason := why_no_machine():
        pytest.skip(f"no private machine can boot here: {reason}")
    return Installation(tmp_path_factory.mktemp("installation"))


@pytest.fixture
def machine(installation):
    """It has the users ann and ben, and no pool yet."""
    with contextlib.closing(Machine(installation)) as machine:
        machine.add_users("ann", "ben")
        yield machine
        machine.show_logs()


@pytest.fixture
def start_service(machine):
    def start(config="", pool_accounts=1):
        machine.run(f"pymaster install --no-start --pool-accounts {pool_accounts}")
        machine.configure(f"{_SMALL_AND_QUICK}\n{config}")
        machine.run("pymaster start")

    return start


@pytest.fixture
def network(installation):
    """A switch, and the machines m1, m2 and m3 on it."""
    switch = f"pybatchd-{os.urandom(3).hex()}-switch"
    with contextlib.ExitStack() as stack:
        ip("netns", "add", switch)
        stack.callback(ip, "netns", "delete", switch)
        ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        machines = [stack.enter_context(contextlib.closing(Machine(installation))) for _ in range(3)]
        for number, machine in enumerate(machines, start=1):
            machine.connect_to(switch, number)
            stack.callback(machine.show_logs)
        yield switch, *machines
