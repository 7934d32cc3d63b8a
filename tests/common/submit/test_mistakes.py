import pytest

from pybatchd.common.base.errors import UserError

REFUSED = [
    ("request_memory = 4 GG", '"GG" is an unknown unit', "K, M, G or T"),
    ("request_memroy = 4GB", "never match", "request_memory?"),
    ("Arguements = a", "not a submit keyword", "arguments?"),
    ("reqest_memory = 4G", "not a submit keyword", "request_memory?"),
    ("memory = 4G", "not a submit keyword", "request_memory?"),
    ("output = out.$(Proces)", "$(Proces) is not set", "$(process)?"),
    ("arguments = $(sampel)\nqueue sample in (a)", "$(sampel) is not set", "$(sample)?"),
    ("arguments = $(HOME)", "$(HOME) is not set", "$ENV(HOME)"),
    ("shell = echo $(date)\nexecutable =", "$(date) is not set", "$(DOLLAR)(date)"),
    ("output = $ENV(SCRATCH)/out", "UNDEFINED", "default"),
    ("prio = 1\npriority = 2", "priority means the same", "Remove"),
    ("queue name matching *.absent", "No jobs are queued", "relative to"),
    ("queue 1.000", "not a number of jobs", "queue 5"),
    ("request_cpu = 4", "never match", "request_cpus?"),
    ("request_memory = lots", "not a number", "$(lots)"),
    ('request_cpus = "four"', "not a number", "without quotes"),
    ("request_gpus = yes", "not a number", "Write a number"),
    ("request_memory = 1,5G", "comma", "dot for decimals"),
    ("request_memory = 2,048", "comma", "thousands"),
    ("request_memory = 2.048", "decimals or thousands", "unit"),
    ("request_disk = 512,5 MB", "comma", "dot for decimals"),
    ("retry_request_memory = 1,5G", "comma", "dot for decimals"),
    ("retry_request_memory = 1G\nrequest_memory = 2G", "must be larger", "rising"),
    ("gpus_minimum_memory = 1,5G\nrequest_gpus = 1", "comma", "dot for decimals"),
    ("gpus_minimum_memory = 8G", "no GPU", "request_gpus = 1"),
    ("allowed_job_duration = 30:00", "hours and minutes", "00:30:00"),
    ("allowed_job_duration = 2 fortnights", "not a length of time", "2h"),
    ("deferral_time = 2h", "not a Unix time", "QDate + 7200"),
    ("deferral_time = 2030-11-12", "a date", "absTime"),
    ("concurrency_limits = db:many", "not a number", "db:2"),
    ("nice_user = true\naccounting_group = lab", "group lab", "Remove"),
    ("arguments = \u201ca b\u201d", "Curly", "straight"),
    ("arguments = a\u00a0b", "no-break space", "Type them again"),
    ("output = out # results", "part of the name", "line of its own"),
    ("transfer_executable = never", "neither true nor false", "true or false"),
    ("executable = run.sh\nshell = date", "shell line", "Remove one"),
    ("machine_count = 2", "only in the parallel universe", "request_cpus"),
    ('+Owner = "other"', "pool sets Owner", "Remove"),
    ('+OutputDirectory = "a"', "OutputDirectory is not supported", "transfer_output_remaps"),
    ("MY.wantioproxy = yes", "wantioproxy is not supported", "Chirp"),
    ("+request_memory = 4000", "is a submit keyword", "`request_memory = ...`"),
    ("+No = 5", "truth value", "Rename"),
    ("request_disk = 999999999999999999T", "too large", "unit"),
    ('requirements = OpSys = "LINUX"', "does not parse", "=="),
    ("requirements = Requirements && true", "refers to itself", "$(requirements)"),
    ("+Project = \u201cgenome\u201d", "curly", "straight"),
    ("+2nd = 1", "cannot be the name", "letter"),
    ("priority = 5 # high", "not a whole number", "line of its own"),
    ("universe = vanila", "no such universe", "vanilla?"),
    ("universe = java\narguments = Main", "not supported", "vanilla"),
    ("universe = vm\nvm_type = kvm", "not supported", "vanilla"),
    ("universe = docker", "needs docker_image", "Add it"),
    ("universe = local\ndocker_image = x", "no container image", "container universe"),
    ("container_target_dir = work", "not an absolute path", "/work"),
    ("docker_network_type = wifi", "not one of the choices", "HOST"),
    ("executable = sh", "Cannot find", "PATH is not searched"),
    ("executable = run.sh --fast", "Cannot find", "arguments ="),
    ("executable = .", "not a file", "program"),
    ("initialdir = absent", "no folder", "Create it"),
    ("input = absent", "Cannot read", "initialdir"),
    ("transfer_input_files = run.sh, absent", "/absent: No such file", "commas"),
    ("error = .", "is a folder", "file inside"),
    ('transfer_output_remaps = "a"', "not of the form", "semicolons"),
    ("should_transfer_files = NO\noptional_output_files = plot", "asks for files", "YES"),
    ("cron_minute = 0,60", '"60"', "crontab"),
    ("cron_hour = */0", '"*/0"', "crontab"),
    ("kill_sig = TERM", "no such signal", "SIGTERM"),
    ("queue 1000001", "limit of 1,000,000", "several parts"),
    ("queue 10000000000000 x in (a, b)", "limit of 1,000,000", "several parts"),
    ("queue x in (\na", "never closed", ")"),
    ("queue x in [::0] (a)", "not a slice", "above zero"),
    ("queue x from absent", "Cannot read the item file", "name"),
    ("queue x,\u00a0y in (a)", "not a number of jobs", "no-break spaces"),
    ("JOB A a.sub", "DAG file", "pysubmit_dag"),
]

WARNED = [
    ("outputs = a\noutput = b", "output?"),
    ("job_name = a", "batch_name?"),
    ("arguments = $(arg1) $(arg2)\narg1 = a", "$(arg1)?"),
    ("environment = A=$ENV(ABSENT)", "UNDEFINED"),
    ("arguments = $(name)\nqueue name from (\n\u201ca\u201d\n)", "straight"),
    ("colour = blue", "$(colour)"),
    ("queue colour in (blue)", "$(colour)"),
    ("if true\nqueue", "endif"),
    ("queue 0", "No jobs"),
]


@pytest.mark.parametrize(("text", "cause", "remedy"), REFUSED)
def test_a_mistake_is_refused_with_its_line_cause_and_remedy(desk, text, cause, remedy):
    with pytest.raises(UserError) as refusal:
        desk.jobs(f"# one\n# two\n{text}\n")
    assert str(refusal.value).startswith("job.sub:3: ")
    assert cause in refusal.value.problem
    assert remedy in refusal.value.remedy


@pytest.mark.parametrize(("text", "fix"), WARNED)
def test_a_likely_typo_draws_one_warning_that_names_the_fix(desk, text, fix):
    desk.jobs(f"# one\n# two\n{text}\n")
    [warning] = desk.warnings
    assert warning.startswith("job.sub:3: ")
    assert fix in warning


def test_ordinary_lines_draw_no_warning(desk):
    text = "stem = a\nbig = 1\nn = 2\nif $(big)\noutput = $(stem)$(suffix)\nendif\n"
    text += "notification = Never\nqueue $(n)"
    assert len(desk.jobs(text, definitions=[("JOB", "A"), ("RETRY", "0")])) == 2
    assert desk.warnings == []


def test_a_keyword_after_the_last_queue_statement_is_refused_and_a_macro_draws_a_warning(desk):
    with pytest.raises(UserError, match=r"job\.sub:2: arguments is set after the last queue statement"):
        desk.jobs("queue\narguments = late\n")
    desk.jobs("queue\ncolour = late\n")
    assert desk.warnings[0].startswith("job.sub:2: colour is set after the last queue statement")


@pytest.mark.parametrize(
    "text",
    [
        "arguments = $(HOME:) $(Proces:)",
        "arguments = \"'\u201ca\u00a0b\u201d' it\u2019s\"",
        'output = "run #1"',
        "description = \u201cfirst\u201d try",
        "request_memory = 1024,2048",
        "request_cpus = TotalCpus",
        "request_tpus = 1",
        "request_gpus =\ngpus_minimum_memory = 8G",
        "+Owner = undefined\n+WantIOProxy = false\n+Priority = 5",
    ],
)
def test_a_line_that_only_looks_like_a_typo_passes_in_silence(desk, text):
    desk.job(text)
    assert desk.warnings == []


def test_a_program_that_is_not_marked_executable_is_refused_unless_a_copy_runs(desk):
    desk.write("plain.sh", "#!/bin/sh\n")
    with pytest.raises(UserError, match=r"chmod \+x plain.sh"):
        desk.job("executable = plain.sh")
    desk.job("executable = plain.sh\nshould_transfer_files = YES")
    assert desk.warnings == []


def test_max_materialize_is_refused_where_it_could_not_bound_the_jobs(desk):
    text = "priority = $(Process)\nmax_materialize = 3\nqueue "
    assert len(desk.jobs(text + "3", template_after=2)) == 3
    with pytest.raises(UserError, match="max_materialize has no effect, because JobPrio differs"):
        desk.jobs(text + "4", template_after=2)


def test_a_misspelt_executable_line_is_found(desk):
    with pytest.raises(UserError, match=r"executible, at job\.sub:2"):
        desk.jobs("executable =\nexecutible = run.sh\nqueue\n")


def test_a_queue_statement_inside_an_if_or_an_include_is_refused(desk):
    with pytest.raises(UserError, match=r"job\.sub:2: .* inside an `if`"):
        desk.jobs("if true\nqueue\nendif\n")
    desk.write("part", "queue\n")
    with pytest.raises(UserError, match=r"part:1: .* cannot be included"):
        desk.jobs("include : part\n")


def test_a_file_that_only_the_last_job_lacks_refuses_them_all(desk):
    desk.write("0.dat")
    desk.write("1.dat")
    with pytest.raises(UserError, match=r"job\.sub:1: `input = 2\.dat`"):
        desk.jobs("input = $(Process).dat\nqueue 3\n")


def test_a_thousand_jobs_with_one_typo_draw_one_warning(desk):
    desk.jobs("email_attributes = A$(Process)\nqueue 1000\n")
    assert len(desk.warnings) == 1


def test_a_dry_run_checks_neither_inputs_outputs_nor_cron_values(desk):
    job = desk.job("input = absent\nlog = absent/log\ncron_minute = 60\n", check_files=False)
    assert (job["In"], job["CronMinute"]) == ("absent", "60")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("name in ()", "The list has no items"),
        ("name from (\n)", "The list has no items"),
        ("name from blank.txt", "The file blank.txt has no items"),
        ("from table header.csv", "The file header.csv has no items"),
        ("name from true |", 'The command "true" prints no items'),
        ("name in [5:] (a, b)", "The slice selects none of the 2 items"),
    ],
)
def test_a_queue_statement_without_items_is_an_error_unless_another_makes_jobs(desk, statement, cause):
    desk.write("blank.txt", "\n \n")
    desk.write("header.csv", "name,rate\n")
    with pytest.raises(UserError, match=f"job.sub:2: {cause}. No jobs are queued"):
        desk.clusters(f"arguments = $(name:)\nqueue {statement}")

    assert len(desk.jobs(f"arguments = $(name:)\nqueue {statement}\nqueue")) == 1
    assert [cause in warning for warning in desk.warnings] == [True]


@pytest.mark.parametrize("statement", ["0", "0 name in ()"])
def test_asking_for_zero_jobs_is_no_error(desk, statement):
    assert desk.clusters(f"queue {statement}") == []
