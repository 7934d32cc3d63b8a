"""One user's costly expressions cannot keep the startd busy."""

from pybatchd.common.classad import Expr


def test_one_users_costly_requirements_are_cut_off_and_anothers_still_work(bench):
    host = bench("NUM_CPUS = 1000\nMEMORY = 1000000")
    costly = {f"A{n}": Expr(f"A{n + 1} + A{n + 1}") for n in range(14)} | {"A14": 1}
    costly["Requirements"] = Expr("A0 > 0")
    refusals = [host.answer(host.match(User="ann", **costly)) for _ in range(40)]
    assert refusals[0] == "" and "Requirements" in refusals[-1]
    assert host.answer(host.match(User="bob", **costly)) == ""
    assert host.answer(host.match(User="ann")) == ""
