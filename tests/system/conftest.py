import contextlib

import pytest

from support.machine import Installation, Machine, why_no_machine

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
