"""Every recorded submit case, through `pysubmit -dry-run:full`."""

import contextlib
import io
import os
import re
from unittest import mock

import pytest

from pybatchd.commands import pysubmit
from pybatchd.common.classad import Expr, unparse
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.classad.parser import parse_tree
from pybatchd.common.classad.tree import Chain, Literal, Name, Parenthesized
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.environment import job_environment
from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.home import Home
from pybatchd.rpc.connect import Target
from support.conformance import fill_in, load_cases, write_files

PATHS = {"cmd", "iwd", "userlog"}
RECORDED_IF_PRESENT = re.compile(
    r"""Request(?!(Cpus|Memory|Disk)$).*|UserLog.*|JobBatchName|JobDescription|NotifyUser|HoldReasonCode
    |Transfer(Input|Output|OutputRemaps|Executable|Checkpoint)|PreserveRelativePaths|MaxTransfer.*|Periodic.*
    |OnExit.*|JobMaxRetries|JobSuccessExitCode|SuccessCheckpointExitCode|Allowed.*Duration
    |MaxJobRetirementTime|JobMaxVacateTime|WantGracefulRemoval|AcctGroup.*|AccountingGroup|ConcurrencyLimits
    |.*KillSig.*|Cron.*|Deferral.*|RequireGPUs|GPUsMin.*|(Docker|Container)Image|Want(Docker|Container)
    |IsNoopJob|JobAdInformationAttrs""",
    re.IGNORECASE | re.VERBOSE,
)

# What HTCondor refuses although it has one plain meaning, and how HTCondor spells that meaning.
PLAIN_MEANINGS = [
    (r"(\d\s*[KMGT])iB?\b", r"\1"),
    (r"=\s*(yes|on)$", "= true"),
    (r"=\s*(no|off)$", "= false"),
]
# Where we differ on purpose: what our job has instead, or None if we refuse the file.
DIFFERENCES = {
    # HTCondor ignores `executable` beside `shell`.
    "submit-da9a1614": None,
    # HTCondor queues `request_memory = lots`, which never matches.
    "submit-f62c1e25": None,
    # HTCondor warns of `reqest_memory`, and queues the job without the request.
    "submit-a01ebb15": None,
    # HTCondor queues nothing and succeeds if the list, the file or the slice has no items.
    "submit-ac9527df": None,
    "submit-e9fd9db3": None,
    "submit-2736717f": None,
    # HTCondor takes the quotes around a file's name as part of it.
    "submit-306443f4": {"Out": "quoted.txt"},
    "submit-1c773b75": {"Cmd": "{DIR}/run.sh"},
}


def dry_run(case, folder):
    """The jobs, or None if the submit is refused."""
    folder.mkdir(exist_ok=True)
    write_files(case, folder, account_name())
    environment = case.get("env", {}) or {"PATH": os.environ["PATH"]}
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(pysubmit, "target_from", lambda _: Target(Home(folder / "no pool"))),
    ):
        status = pysubmit.main(["-dry-run:full", "-", *fill_in(case["args"], folder)])
    if status:
        assert err.getvalue() and not out.getvalue()
        return None
    return parse_long(out.getvalue().partition("\n\n")[2], "dry run")


def shape(node):
    """A tree without grouping brackets or letter case, with each run of operators nested to the left."""
    match node:
        case Parenthesized(inner):
            return shape(inner)
        case Literal(value):
            return type(value), value
        case Name(name, outermost):
            return name.lower(), outermost
        case Chain(operators, [first, *rest]):
            tree = shape(first)
            for operator, operand in zip(operators, rest, strict=True):
                tree = ({"is": "=?=", "isnt": "=!="}.get(operator.lower(), operator), tree, shape(operand))
            return tree
        case tuple() | list():
            return type(node).__name__.replace("list", "tuple"), *map(shape, node)
    return node.lower() if isinstance(node, str) else node


def comparable(name, value):
    if isinstance(value, (dict, Expr)):
        return shape(parse_tree(value["expr"] if isinstance(value, dict) else value.text))
    if name.lower() in PATHS and isinstance(value, str):
        value = os.path.normpath(value)
    return value if value is None else shape(parse_tree(unparse(value)))


def recorded_names(job, case):
    sources = "\n".join([*case["files"].values(), *case["args"]])
    custom = {name.lower() for name in re.findall(r"^\s*(?:\+|MY\.)(\w+)\s*=", sources, re.I | re.M)}
    return {
        name.lower()
        for name, value in job.items()
        if (RECORDED_IF_PRESENT.fullmatch(name) or name.lower() in custom) and value != Expr("undefined")
    } - {"requirements"}


def respelled(case):
    files = dict(case["files"])
    for name in set(case["args"]) & set(files):
        for pattern, spelling in PLAIN_MEANINGS:
            files[name] = re.sub(pattern, spelling, files[name], flags=re.I | re.M | re.S)
    return {**case, "files": files}


@pytest.mark.parametrize("case", load_cases("submit"), ids=lambda case: f"{case['topic']}-{case['id']}")
def test_pysubmit_makes_the_jobs_that_htcondor_makes(case, tmp_path):
    folder = tmp_path.resolve() / "work"
    jobs = dry_run(case, folder)
    if case["id"] in DIFFERENCES:
        ours = fill_in(DIFFERENCES[case["id"]], folder)
        assert (jobs and {name: jobs[0][name] for name in ours}) == ours
        return
    if case["expect"].get("error"):
        if jobs is not None:
            assert respelled(case) != case, f"accepted, though HTCondor refuses it: {case['expect']}"
            assert jobs == dry_run(respelled(case), folder)
        return
    expected = fill_in(case["expect"]["jobs"], folder, account_name())
    assert jobs is not None and len(jobs) == len(expected)
    for job, wanted in zip(jobs, expected, strict=True):
        assert job_arguments(job) == wanted.pop("argv")
        assert job_environment(job) == wanted.pop("env")
        assert {name: comparable(name, job.get(name)) for name in wanted} == {
            name: comparable(name, value) for name, value in wanted.items()
        }
        assert recorded_names(job, case) <= {name.lower() for name in wanted}
