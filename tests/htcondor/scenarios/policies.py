"""The job's, the site's and the machine's policies."""

from ..user import COMPLETED, HELD, HOLD, LOG, TERMINATED, THAWED

# Exits with its Nth argument on its Nth run.
COUNTER = 'echo run >> $0.runs; shift $(($(wc -l < $0.runs) - 1)); exit "$1"'


def _submit_counter(user, name, codes, lines):
    user.script(f"{name}.sh", COUNTER)
    return user.submit(
        name, f"executable = {name}.sh\narguments = {codes}\nshould_transfer_files = NO\n{lines}"
    )


def retries(user):
    _submit_counter(user, "recovers", "1 0 9", "max_retries = 5")
    _submit_counter(user, "exhausted", "1 2 9", "max_retries = 1")
    _submit_counter(user, "until", "1 7 9", "max_retries = 5\nretry_until = 7")
    _submit_counter(user, "other_success", "0 4 9", "max_retries = 5\nsuccess_exit_code = 4")


def on_exit_remove(user):
    _submit_counter(user, "job", "1 0", "on_exit_remove = ExitCode == 0")


def on_exit_remove_undefined(user):
    job = _submit_counter(user, "job", "1 0", "on_exit_remove = NoSuchThing == 0")
    user.wait_for_event(job, TERMINATED, HOLD)
    if "Job was held" in user.read(LOG):
        user.call("rm", job)


def on_exit_hold(user):
    rule = "on_exit_hold = ExitCode != 0\n"
    plain = _submit_counter(user, "plain", "1", rule)
    reason = 'on_exit_hold_reason = strcat("code ", ExitCode)\non_exit_hold_subcode = 42'
    user.remove_when_held(_submit_counter(user, "explained", "6", rule + reason))
    user.remove_when_held(plain)


def periodic_release(user):
    _submit_counter(
        user, "job", "1 0", "on_exit_hold = ExitCode != 0\nperiodic_release = HoldReasonCode == 3"
    )


def periodic_hold_while_running(user):
    rule = "periodic_hold = JobStatus == 2 && time() - JobCurrentStartExecutingDate > 2"
    user.remove_when_held(user.submit_waiter("job", rule + "\nperiodic_hold_subcode = 9"))


def periodic_remove_while_running(user):
    user.submit_waiter("job", "periodic_remove = JobStatus == 2 && time() - JobCurrentStartExecutingDate > 2")


def periodic_policies_while_idle(user):
    idle = "executable = /bin/true\nrequirements = false\n"
    removed = user.submit("removed", idle + "periodic_remove = Unwanted =?= true")
    user.call("qedit", removed, "Unwanted", "true")
    user.remove_when_held(
        user.submit("held", idle + 'periodic_hold = true\nperiodic_hold_reason = "why not"')
    )


def system_policies(user):
    job = user.submit("job", "executable = /bin/true\nrequirements = false\n+AskSystemHold = true")
    user.wait_for_event(job, HOLD)
    user.look_at(job, HELD, "held")
    user.call("qedit", job, "AskSystemRemove", "true")


def allowed_job_duration(user):
    user.remove_when_held(user.submit_waiter("job", "allowed_job_duration = 4"))


def vacate(user):
    job = user.submit_waiter("job", "kill_sig = SIGUSR1")
    user.wait_for_start(job)
    user.vacate(job)
    user.wait_for_start(job, count=2)
    user.write("go")


def machine_suspends(user):
    job = user.submit_waiter("job", "+AskPause = true")
    user.wait_for_event(job, THAWED)
    user.write("go")


def machine_holds(user):
    user.remove_when_held(user.submit_waiter("job", "+AskPreempt = true"))


def leave_in_queue(user):
    job = user.submit("job", "executable = /bin/true\nleave_in_queue = Collected =!= true")
    user.wait_for_end(job)
    user.look_at(job, COMPLETED, "completed")
    user.run("hold", job)
    user.run("qedit", job, "Collected", "true")


def deferral(user):
    user.script("punctual.sh", '[ "$(date +%s)" -ge "$1" ]')
    lines = "arguments = $$([DeferralTime])\ndeferral_time = QDate + 8\ndeferral_window = 600"
    user.submit("waits", f"executable = punctual.sh\n{lines}")


def deferral_missed(user):
    # The periodic policy ends the wait where the job neither runs nor is held.
    lines = "deferral_time = 1000000\nperiodic_remove = time() - QDate > 10"
    user.submit("job", f"executable = /bin/true\n{lines}")
