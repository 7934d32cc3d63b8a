"""The API's executor in a system pool, with real accounts."""

import pytest

pytestmark = pytest.mark.slow
CALLS = """
    import os, pwd, pybatchd
    pool = pybatchd.Pool()
    for choice in ("YES", "NO"):
        with pool.executor(should_transfer_files=choice) as executor:
            print(executor.submit(lambda: pwd.getpwuid(os.getuid()).pw_name).result(60))
            executor.submit(pow, 2, 10)
    print(executor.batch_id)
    """
PICK_UP = """
    import sys, pybatchd
    try:
        print(*(future.result(60) for future in pybatchd.Pool().futures(sys.argv[1])))
    except pybatchd.Error as error:
        print(error)
    """


def test_calls_run_as_their_caller_and_no_other_user_picks_them_up(machine, start_service):
    start_service()
    machine.write("ann", "calls.py", CALLS)
    for user in ("ann", "ben"):
        machine.write(user, "pick_up.py", PICK_UP)

    *accounts, batch = machine.run("python calls.py", "ann").split()

    assert accounts == ["ann", "ann"]
    assert "no unfetched calls" in machine.run(f"python pick_up.py {batch}", "ben")
    assert machine.run(f"python pick_up.py {batch}", "ann") == "1024"
