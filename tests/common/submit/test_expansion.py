import pytest

from pybatchd.api.submit_description import describe
from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.environment import job_environment
from pybatchd.common.macros import MacroTable
from pybatchd.common.submit import Context

SLOT = {
    "Arch": "X86_64",
    "OpSys": "LINUX",
    "Cpus": 4,
    "Memory": 4096,
    "Disk": 10**6,
    "FileSystemDomain": "here",
    "HasFileTransfer": True,
}


def set_attributes(job):
    """What the job's keywords have set. A job alone has no row."""
    kept = ((name, value) for name, value in job.items() if name != "RowValues")
    return {name.lower(): value for name, value in kept if value != Expr("undefined")}


def test_jobs_hold_only_their_differences(desk):
    [cluster] = desk.clusters("arguments = $(Step)\noutput = same\nlog = $(Cluster).log\nqueue 2 in (a, b)\n")
    row = {"RowValues": '{"Item":"b"}'}
    assert cluster.procs == [{}, {"Args": "1"}, row, {"Args": "1"} | row]
    assert "ProcId" not in cluster.ad


def test_only_keywords_with_per_job_macros_are_expanded_again(desk, monkeypatch):
    expanded = []
    expand = MacroTable.expand
    monkeypatch.setattr(MacroTable, "expand", lambda *a, **k: expanded.append(a[1]) or expand(*a, **k))
    desk.clusters("stem = a\noutput = $(stem).$(Cluster)\narguments = $(Process)\nqueue 50\n")
    assert (expanded.count("$(stem).$(Cluster)"), expanded.count("$(Process)")) == (1, 50)


@pytest.mark.parametrize(
    ("lines", "items"),
    [
        ("hold = $(v)", "true false true"),
        ("hold = $(v)", "false true false"),
        ("universe = $(v)", "vanilla local vanilla"),
        ("universe = $(v)\nrequirements = Fast", "local vanilla scheduler"),
        ("arguments = $(v)", 'a "b" c'),
        ("request_memory = $(v)", "undefined 1G undefined"),
        ("request_licences = $(v)", "0 2 1+1"),
        ("requirements = $(v)", 'Fast Arch=="ARM" true'),
        ("should_transfer_files = $(v)", "yes no if_needed"),
        ("priority = $(v)\n+jobprio = 7", "1 2 3"),
        ("nice_user = $(v)\nmax_job_retirement_time = 5", "false true false"),
        ("+Value = $(v)", "1 1.0 true"),
        ("initialdir = $(v)\nlog = l\nname = x\narguments = $Ff(name)", ". .. /tmp"),
        ("other = $(v)\ninput = $(other)", "run.sh /bin/sh run.sh"),
    ],
)
def test_a_job_in_a_list_equals_the_same_job_alone(desk, lines, items):
    together = desk.jobs(f"{lines}\nqueue v in ({items})\n", check_files=False)
    one_by_one = desk.jobs(
        f"{lines}\n" + "".join(f"v = {item}\nqueue\n" for item in items.split()), check_files=False
    )
    for proc, item in enumerate(items.split()):
        alone = set_attributes(desk.job(f"{lines}\nv = {item}\n", check_files=False)) | {"procid": proc}
        assert repr(sorted(set_attributes(together[proc]).items())) == repr(sorted(alone.items()))
        assert set_attributes(one_by_one[proc]) == alone


def test_each_job_draws_its_own_random_number(desk):
    jobs = desk.jobs("+Seed = $RANDOM_INTEGER(1, 1000000000)\nqueue 20\n")
    assert len({job["Seed"] for job in jobs}) > 1


def test_a_later_job_gets_only_what_its_own_lines_say(desk):
    _, second = desk.jobs("arguments = a\nenvironment = A=1\nqueue\narguments =\nenvironment = B=2\nqueue\n")
    assert (job_arguments(second), job_environment(second), desk.warnings) == ([], {"B": "2"}, [])


@pytest.mark.parametrize(
    "line",
    [
        "arguments = --delete",
        "environment = A=1",
        "getenv = true",
        "output = out",
        "log = log",
        "priority = 5",
        "rank = Memory",
        "notification = always",
        "leave_in_queue = true",
        "request_memory = 1G, 2G",
        "request_gpus = 1",
        "periodic_hold = true",
        "max_retries = 3",
        "cron_minute = 5",
        "transfer_output_files = plot",
        "accounting_group = lab",
        "docker_image = debian",
        "+RequestMemory = 500",
        "+Requirements = false",
    ],
)
@pytest.mark.parametrize("template_after", [0, 2])
def test_an_empty_value_gives_the_job_that_has_no_such_line(desk, line, template_after):
    keyword, value = line.split(" = ")
    with_line, without = (desk.job(text).flat() for text in (line, ""))
    listed = f"{keyword} = $(v)\nqueue n, v from (\n1 {value}\n2\n3 {value}\n4\n)"
    one_by_one = f"{line}\nqueue\n{keyword} =\nqueue\n" * 2
    for text in (listed, one_by_one):
        jobs = desk.jobs(text, template_after=template_after)
        ads = [{name: value for name, value in job.items() if name != "RowValues"} for job in jobs]
        assert [ad | {"ProcId": 0} for ad in ads] == [with_line, without] * 2
        assert not [name for name in with_line.keys() - without.keys() if name in jobs[1]]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("a, b from rows", [["1", "x"], ["2", "y", "z"]]),
        ("from table table.csv", [["oak", "tree", "3"]]),
        ("a from echo printed |", [["printed"]]),
        ("a in [::2] (p q r)", [["p"], ["r"]]),
        ("a matching [rt]o* rows", [["rows"]]),
    ],
)
def test_items_come_from_files_tables_commands_and_patterns(desk, statement, expected):
    desk.write("rows", "\ufeff1,x\r\n\r\n2\ty z\r\n")
    desk.write("table.csv", "a, b\noak tree, 3\n")
    jobs = desk.jobs(f"arguments = $(a) $(b)\nqueue {statement}\n", environment={"PATH": "/usr/bin:/bin"})
    assert list(map(job_arguments, jobs)) == expected


@pytest.mark.parametrize(
    ("lines", "slot", "fits"),
    [
        ("", {}, True),
        ("", {"Arch": "ARM"}, False),
        ("", {"OpSys": "WINDOWS"}, False),
        ('requirements = OpSys == "WINDOWS" || Fast', {"OpSys": "WINDOWS"}, True),
        ("requirements = true || Fast\nrequest_cpus = 5", {}, False),
        ("request_memory = 5G", {}, False),
        ("request_disk = 1G", {}, False),
        ("request_gpus = 1", {}, False),
        ("request_gpus = 1", {"GPUs": 1}, True),
        ("request_gpus = 0", {}, True),
        ("request_gpus = 1 - 1", {}, True),
        ("+RequestLicences = 2", {"Licences": 1}, False),
        ('+RequestedBy = "someone"', {}, True),
        ("", {"FileSystemDomain": "far"}, True),
        ("should_transfer_files = no", {"FileSystemDomain": "far"}, False),
        ("should_transfer_files = yes", {"HasFileTransfer": False}, False),
        ("universe = local\nrequest_cpus = 99", {"Arch": "ARM"}, True),
        ("universe = scheduler\nrequirements = false", {}, False),
        ("+Requirements = true", {"Arch": "ARM"}, True),
    ],
)
def test_requirements_choose_the_slots_that_suit_the_job(desk, lines, slot, fits):
    job = desk.job(lines)
    assert holds(job["Requirements"], job, ClassAd(SLOT | slot)) is fits


def test_a_job_that_states_no_requests_gets_defaults_and_room_for_its_input(desk):
    desk.write("set/big", "x" * 4 * 2**20)
    job = desk.job("transfer_input_files = set\n")
    assert (job["RequestCpus"], job["RequestMemory"], job["MemoryIsDefault"]) == (1, 128, True)
    assert (job["DiskUsage"], job["RequestDisk"]) == (4097, 6 * 1024)
    assert "MemoryIsDefault" not in desk.job("request_memory = 128\n")
    assert "MemoryIsDefault" not in desk.job("+RequestMemory = 128\n")


@pytest.mark.parametrize(
    ("plain", "strict"),
    [
        ("request_memory = 4GiB", "request_memory = 4G"),
        ("request_disk = 1.5 Mi", "request_disk = 1536"),
        ("hold = yes", "hold = true"),
        ("nice_user = Off", "nice_user = false"),
    ],
)
def test_input_with_one_plain_meaning_is_accepted(desk, plain, strict):
    assert desk.job(plain) == desk.job(strict)


def test_items_from_python_may_be_empty_none_or_have_other_variables(desk):
    items = [
        {"arguments": ["--delete"], "output": "out", "environment": {"A": "1"}},
        {"arguments": None, "output": "", "environment": {"B": "2"}},
    ]
    context = Context(str(desk.folder), {}, "user", now=0)
    [cluster] = describe("", "<python>", {"executable": "run.sh"}, items, None, context).clusters(lambda: 1)
    _, second = cluster.jobs()
    assert (job_arguments(second), second["Out"], job_environment(second)) == ([], "/dev/null", {"B": "2"})
