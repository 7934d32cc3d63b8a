"""A template gives the same jobs as expanding them all, or is not used."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.records import to_record
from pybatchd.common.submit.materialize import Materializer

ENVIRONMENT = {"HOME": "/home/user", "DATA": "/data/$ENV(HOME)", "SECRET": "hunter2"}


@pytest.mark.parametrize(
    "text",
    [
        "queue 9",
        "arguments = $(Cluster) $(Process) $(Step) $(Row) $(JobId)\nqueue 3 in (a, b, c)",
        "n = $(Process) * 7 + 1\narguments = $INT(n) $CHOICE(Step, x, y)\n"
        "output = $INT(n,%04d)\nqueue 2 in a b c",
        "arguments = $(b) $Fn(a) $(ItemIndex)\nqueue a, b from [1:9:2] (\n" + "d/f.txt, 1 2\n" * 10 + ")",
        "unit = MB\nrequest_memory = $(m)\nqueue m in (1, 2, 3GB, 4$(unit), 5)",
        'getenv = HOME\nenvironment = "N=$(Process) D=$ENV(DATA)"\nqueue 6',
        "environment = A=1\nerror = e\nqueue 5\nenvironment = B=$(Process)\nerror =\nqueue 5\nqueue",
        "arguments = a\narguments = $(arguments) $(DOLLAR)(x) $$(Name) $(Year) $(Process)\nqueue 5",
        "Process = 7\n+Tag = $(Process) + $(ProcId)\nlog = $Ff(SUBMIT_FILE).$(ProcId)\nqueue 5",
    ],
)
def test_a_template_gives_the_jobs_that_a_full_expansion_does(desk, text):
    (cluster,) = desk.clusters(text, template_after=2, environment=ENVIRONMENT)

    assert cluster.templates and "hunter2" not in repr(cluster)
    assert list(cluster.jobs()) == desk.jobs(text, environment=ENVIRONMENT)


def test_random_choices_differ_from_job_to_job_but_not_from_look_to_look(desk):
    text = "arguments = $RANDOM_INTEGER(0, 999999999) $RANDOM_INTEGER(0, 999999999)\nqueue 20"
    (cluster,) = desk.clusters(text, template_after=2)

    assert list(cluster.jobs()) == list(cluster.jobs())
    assert len({word for job in cluster.jobs() for word in job["Args"].split()}) > 35


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("priority = $(Process)", "JobPrio differs"),
        ("hold = $(Process) > 3", "hold differs"),
        ("batch_name = b$(Process)", "JobBatchName differs"),
        ("arguments = $ENV(V$(Process))", "$ENV()"),
        ("r = random(10) + $(Process)\narguments = $INT(r)", "random()"),
    ],
)
def test_jobs_that_no_template_can_describe_are_sent_one_by_one_up_to_a_limit(desk, line, reason):
    (cluster,) = desk.clusters(f"{line}\nmax_idle = 2\nqueue 9", template_after=2)
    assert (len(cluster.procs), cluster.templates) == (9, [])
    assert any("max_idle has no effect" in each and reason in each for each in desk.warnings)

    with pytest.raises(UserError, match="At most 200,000 jobs") as refusal:
        desk.clusters(f"{line}\nqueue 200001", template_after=2)
    assert reason in refusal.value.problem


def test_only_the_first_jobs_files_are_checked_and_the_others_get_room_for_the_largest(desk):
    desk.write("in.0", "x")
    desk.write("in.1", "x" * 5_000_000)
    text = "transfer_input_files = in.$(Process)\nqueue 5"

    first, second, *_, last = desk.jobs(text, template_after=2)
    assert first["RequestDisk"] < second["RequestDisk"] == last["RequestDisk"]
    assert last["TransferInput"] == "in.4"
    with pytest.raises(UserError, match=r"in\.2"):
        desk.clusters(text, template_after=3)


@pytest.mark.parametrize(
    ("line", "usual", "last"),
    [
        ("container_image = $(x)", "docker://debian", "oras://debian"),
        ("should_transfer_files = $(x)", "YES", "NO"),
        ("request_gpus = 1\nrequire_gpus = $(x)", "", "Capability > 7"),
        ("concurrency_limits = $(x)", "", "db"),
        ("transfer_input_files = $(x)", "", "run.sh"),
        ("optional_output_files = $(x)", "", "plot"),
    ],
)
def test_a_template_names_what_differs_only_after_the_checked_jobs(desk, line, usual, last):
    rows = f"1, {usual}\n" * 4 + f"1, {last}\n"
    (cluster,) = desk.clusters(f"{line}\nqueue n, x from (\n{rows})", template_after=2)

    first, *_, final = cluster.jobs()
    differing = {name.lower() for name in final if final[name] != first.get(name)} - {"procid"}
    assert differing and differing <= set(cluster.templates[0]["varying"])


def last_job_changes(desk, line, others="", *, is_lenient=True):
    """Makes the last job of a template that has the line, as if earlier rules had let the line through."""
    (cluster,) = desk.clusters(f"{others}arguments = $(Process)\nqueue 6", template_after=2)
    (fields,) = cluster.templates
    name, text = line.split(" = ")
    fields["macros"].append({"name": name, "text": text, "path": "job.sub", "line": 7})
    if is_lenient:
        del fields["is_strict"]
    return Materializer(to_record(Template, unpack(pack(fields))), cluster.id).changes(5)


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        ("x509userproxy = proxy.$(Process)", {}),
        ("request_gpu = $(Process)", {}),
        ("require_gpus = Capability > $(Process)", {}),
        ("MY.QDate = $(Process)", {}),
        ("request_memory = 1.024", {}),
        ("concurrency_limits = db:$(Process)", {"ConcurrencyLimits": "db:5"}),
        ('MY.SingularityImage = "$(Process).sif"', {"SingularityImage": "5.sif"}),
        ("output = out.$(Process) # log", {"Out": "out.5 # log"}),
    ],
)
def test_a_template_accepted_under_earlier_rules_still_makes_its_jobs(desk, line, changes):
    assert last_job_changes(desk, line) == {"Args": "5", **changes}
    with pytest.raises(UserError, match=r"job\.sub:7"):
        last_job_changes(desk, line, is_lenient=False)


def test_a_job_of_an_earlier_template_is_not_made_if_its_own_value_is_ambiguous(desk):
    with pytest.raises(UserError, match=r"job\.sub:7: `request_memory = 1\.025`: The dot could mark"):
        last_job_changes(desk, "request_memory = 1.02$(Process)")


def test_a_gpu_limit_that_is_now_refused_still_binds_the_jobs_of_an_earlier_template(desk):
    others = "request_gpus = 1\nrequire_gpus = Id != $(Process)\n"
    changes = last_job_changes(desk, "gpus_minimum_memory = 8.192", others)
    assert changes["RequireGPUs"].text == "(Id != 5) && GlobalMemoryMb >= GPUsMinMemory"
