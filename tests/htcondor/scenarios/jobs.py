"""Starting, ending and steering jobs."""

from ..user import FROZEN, HELD, HOLD, IDLE, RUNNING, SUSPENDED, THAWED

PRINT_ARGUMENTS = 'for word in "$@"; do echo "[$word]"; done'


def streams(user):
    user.script("talk.sh", "tr a-z A-Z; echo complaint >&2; echo last")
    user.write("words", "one\ntwo\n")
    user.write("old.out", "a long text from an earlier run\n" * 3)
    common = "executable = talk.sh\ninput = words\n"
    user.submit("apart", common + "output = old.out\nerror = apart.err")
    user.submit("together", common + "output = both\nerror = both")
    user.submit("silent", "executable = talk.sh\noutput = silent.out")


def universes(user):
    user.script("where.sh", "pwd; cat; exit 2")
    user.write("inner/words", "hello\n")
    for universe in ("vanilla", "local", "scheduler"):
        user.submit(
            universe,
            f"""
            universe = {universe}
            executable = where.sh
            initialdir = inner
            input = words
            output = {universe}.out
            """,
        )


def arguments(user):
    user.script("print.sh", PRINT_ARGUMENTS)
    forms = {
        "old": r"one  \"two\" 'three four' a\b * $HOME",
        "new": '''"one 'two words' ""quoted"" 'it''s' '' a\\b ;"''',
        "matched": "$$(OpSys) $$(NoSuchThing:fallback) $$([2+3])",
    }
    for name, form in forms.items():
        user.submit(name, f"executable = print.sh\narguments = {form}\noutput = {name}.out")


def environment(user):
    user.script("print.sh", "env | grep -E '^(SCENARIO_|[ABC]=|OMP_NUM_THREADS|BATCH_SYSTEM)' | sort")
    forms = {
        "old": "environment = A=1;B=two words;C=",
        "new": '''environment = "A=1 B='two words' C=""q"" OMP_NUM_THREADS=7"''',
        "inherited": "getenv = SCENARIO_*\nenvironment = SCENARIO_SHAPE=square\nrequest_cpus = 2",
    }
    for name, form in forms.items():
        user.submit(name, f"executable = print.sh\n{form}\noutput = {name}.out")


def variables_that_the_pool_sets(user):
    user.script("names.sh", "env | cut -d= -f1 | LC_ALL=C sort")
    for name, transfer in {"shared": "NO", "sandbox": "YES"}.items():
        user.submit(name, f"executable = names.sh\nshould_transfer_files = {transfer}\noutput = {name}.names")


def many_jobs_of_one_file(user):
    user.submit(
        "sweep",
        """
        executable = /bin/echo
        arguments = $(Process) $(Step) $(ItemIndex) $(animal) $(legs)
        output = $(animal).$(Step).out
        priority = $(legs)
        batch_name = zoo
        request_memory = 200M
        request_disk = 2M
        +Project = "farm"
        """,
        "-terse",
        queue="queue 2 animal,legs from (\nhen 2\ncow 4\n)",
    )


def settings_on_the_command_line(user):
    text = "executable = /bin/echo\narguments = $(first) $(second)\nsecond = file\noutput = out"
    user.submit("job", text, "-append", "second = appended", "-batch-name", "typed", "first=given")


def exit_codes_and_signals(user):
    endings = {"zero": "exit 0", "highest": "exit 255", "term": "kill -TERM $$", "kill": "kill -KILL $$"}
    for name, line in endings.items():
        user.script(f"{name}.sh", line)
        user.submit(name, f"executable = {name}.sh")


def noop_job(user):
    user.submit("noop", "executable = /bin/echo\nnoop_job = true\nnoop_job_exit_code = 3")


def submitted_on_hold(user):
    job = user.submit("job", "executable = /bin/echo\narguments = before\noutput = out\nhold = true")
    user.look_at(job, HELD, "held")
    user.run("qedit", job, "Args", '"after"')
    user.run("prio", "-p", "5", job)
    user.run("release", job)


def hold_twice(user):
    job = user.submit("job", "executable = /bin/true\nhold = true")
    user.run("hold", job)
    user.run("hold", job)
    user.call("rm", job)


def hold_and_release_while_running(user):
    job = user.submit_waiter("job")
    user.wait_for_start(job)
    user.look_at(job, RUNNING, "running")
    user.run("release", job)
    user.run("hold", job)
    user.wait_for_event(job, HOLD)
    user.look_at(job, HELD, "held")
    user.run("release", job)
    user.wait_for_start(job, count=2)
    user.write("go")


def hold_with_a_reason_and_a_signal(user):
    job = user.submit_waiter("job", "hold_kill_sig = SIGUSR2")
    user.wait_for_start(job)
    user.run("hold", "-reason", "lunch", "-subcode", "4", job)
    user.remove_when_held(job)


def remove_while_idle(user):
    job = user.submit("job", "executable = /bin/true\nrequirements = false")
    user.look_at(job, IDLE, "idle")
    user.run("suspend", job)
    user.run("rm", "-reason", "not needed", job)


def remove_while_running(user):
    job = user.submit_waiter("job", "remove_kill_sig = SIGUSR1")
    user.wait_for_start(job)
    user.run("rm", job)


def remove_a_job_that_ignores_its_signal(user):
    user.script("deaf.sh", "trap '' TERM; echo started >> $1/starts; while :; do sleep 1; done")
    job = user.submit("job", f"executable = deaf.sh\narguments = {user.folder}\njob_max_vacate_time = 2")
    user.wait_for_start(job)
    user.run("rm", job)


def remove_a_local_job(user):
    job = user.submit_waiter("job", "universe = local")
    user.wait_for_start(job)
    user.run("rm", job)


def hold_a_scheduler_job(user):
    job = user.submit_waiter("job", "universe = scheduler")
    user.wait_for_start(job)
    user.run("hold", job)
    user.remove_when_held(job)


def suspend_and_continue(user):
    job = user.submit_waiter("job")
    user.wait_for_start(job)
    user.run("suspend", job)
    user.wait_for_event(job, FROZEN)
    user.look_at(job, SUSPENDED, "suspended")
    user.run("continue", job)
    user.wait_for_event(job, THAWED)
    user.write("go")


def start_failures(user):
    user.write("interpreter.sh", "#!/no/such/shell\n")
    user.script("gone.sh", "true")
    user.write("gone.in")
    user.write("gone/keep")
    user.write("blocked/keep")
    causes = {
        "interpreter": "executable = interpreter.sh",
        "executable": "executable = gone.sh",
        "input": "executable = /bin/cat\ninput = gone.in",
        "output": "executable = /bin/true\noutput = blocked/out",
        "initialdir": "executable = /bin/true\ninitialdir = gone",
    }
    common = "should_transfer_files = NO\nhold = true\n"
    jobs = [user.submit(name, common + lines) for name, lines in causes.items()]
    for name in ("gone.sh", "gone.in", "gone", "blocked"):
        (user.folder / name).rename(user.folder / f"{name}.moved")
    # Our pool would make a missing output folder, so a file takes its place.
    user.write("blocked")
    user.call("release", *jobs)
    for job in jobs:
        user.wait_for_event(job, HOLD)
        user.remove_when_held(job)


def refused_submits(user):
    mistakes = {
        "executable": "executable = absent",
        "expression": "executable = /bin/true\nrequirements = 1 +",
    }
    for name, lines in mistakes.items():
        user.write(f"{name}.sub", f"{lines}\nqueue\n")
        user.run("submit", f"{name}.sub")
