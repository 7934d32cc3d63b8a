"""Everything that a checkout can do, with nothing installed but Python 3.11 or newer.

python packaging/dev.py demo                 render a picture in a throw-away pool
python packaging/dev.py conda [VERSION...]   the quick start on conda-forge's Python; needs micromamba
python packaging/dev.py test [ARGUMENTS]     run the tests; the arguments go to pytest
python packaging/dev.py lint                 ruff, strict mypy and the import rules
python packaging/dev.py reference            write docs/reference/ from the code, and draw the chart
python packaging/dev.py bench [ARGUMENTS]    measure speed and memory; see --help
python packaging/dev.py fuzz [TARGET...]     fuzz the parsers; see --help
python packaging/dev.py chaos [ARGUMENTS]    run jobs on several hosts under faults; see --help
python packaging/dev.py simulate [ARGUMENTS] run pools under faults on a virtual clock; see --help
python packaging/dev.py windows [ARGUMENTS]  the demo and the tests on Windows CPython under Wine; needs root
python packaging/dev.py vm [ARGUMENTS]       run tests/vm on a real kernel under qemu; needs root
"""

import sys

from conda_python import run_conda
from demo import run_demo
from environments import ROOT, for_developers, for_users
from lint import run_lint
from vm import run_vm
from windows import run_windows

# Tests mostly wait for daemons. A file stays with one worker, since its tests may share a pool.
SIDE_BY_SIDE = ("--numprocesses=3", "--dist=loadfile")


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pybatchd needs Python 3.11 or newer.")
    task, rest = arguments[0] if arguments else "", arguments[1:]
    if task == "demo" and not rest:
        return run_demo(for_users(), ROOT / "build" / "demo")
    if task == "conda":
        return run_conda(rest)
    if task == "test":
        return for_developers().call("-m", "pytest", *SIDE_BY_SIDE, *rest)
    if task == "lint" and not rest:
        return run_lint(for_developers())
    if task == "reference" and not rest:
        return for_users().call("-m", "manual", cwd=ROOT / "tests")
    if task == "bench":
        return for_users("bench").call("-m", "benchmarks", *rest, cwd=ROOT / "tests")
    if task == "simulate":
        return for_developers().call("-m", "simulation", *rest, cwd=ROOT / "tests")
    if task == "fuzz":
        return for_users("fuzz").call("-m", "fuzz", *rest, cwd=ROOT / "tests")
    if task == "chaos":
        return for_users().call("-m", "chaos", *rest, cwd=ROOT / "tests")
    if task == "windows":
        return run_windows(for_developers(), rest)
    if task == "vm":
        return run_vm(rest)
    print(__doc__)
    return 0 if task in ("-h", "--help") else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
