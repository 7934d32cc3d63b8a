"""What commands print about a pool with nothing else in it."""

from ..user import HELD, LOG, RUNNING, WAITER


def command_layouts(user):
    user.run("q")
    running = user.submit_waiter("running", "batch_name = nightly")
    idle = user.submit(
        "idle", "executable = /bin/echo\narguments = a b\nrequirements = false", queue="queue 2"
    )
    held = user.submit("held", "executable = /bin/true\nhold = true")
    user.wait_for_start(running)
    user.look_at(running, RUNNING, "running")
    user.look_at(held, HELD, "held")
    _list_the_queue(user, idle)
    user.wait_for_output("Unclaimed Idle Claimed Busy", "status", "-af", "State", "Activity")
    for flags in ([], ["-total"], ["-af", "SlotType", "Cpus", "Memory", "TotalCpus"]):
        user.run("status", *flags)
    _change_the_queue(user, idle.partition(".")[0])
    user.run("wait", "-wait", "1", "jobs.log")
    user.write("go")
    user.wait_for_output("5", "q", "-af", "JobStatus")
    user.run("rm", "-all")
    user.run("wait", "jobs.log")
    user.wait_for_output("", "q", "-af", "JobStatus")
    user.run("history", running)
    user.run("history", "-limit", "1", "-af:j", "JobStatus")
    user.run("config_val", "NUM_CPUS")
    user.run("config_val", "NO_SUCH_SETTING")


def command_layouts_with_a_dag(user):
    user.write("waiter.sh", WAITER)
    user.write("wait.sub", f"executable = waiter.sh\narguments = {user.folder}\nlog = {LOG}\nqueue\n")
    user.write("flow.dag", "JOB A wait.sub\nJOB B wait.sub\nPARENT A CHILD B\n")
    manager = user.submit_dag("manager", "-batch-name", "flow")
    user.wait_for_executions(1)
    user.wait_for_output("2 1", "q", manager, "-af", "DAG_NodesTotal", "DAG_NodesQueued")
    user.run("q")
    user.run("q", "-dag", "-nobatch")
    user.write("go")
    user.wait_for_end(manager)


def _list_the_queue(user, job):
    for flags in ([], ["-nobatch"], ["-hold"], ["-run"], ["-totals"], [job], ["999"]):
        user.run("q", *flags)
    user.run("q", "-af:jh", "JobStatus", "RequestCpus * 2", "NoSuchThing")
    user.run("q", "-format", "%d.", "ClusterId", "-format", "%d\\n", "ProcId")
    for form in ("-long", "-json"):
        user.run("q", job, form, "-attributes", "Cmd,JobStatus")


def _change_the_queue(user, cluster):
    for command in ("hold", "release", "rm", "suspend", "continue"):
        user.run(command, "999.0")
        user.run(command, "999")
    user.run("qedit", "999.0", "Size", "1")
    user.run("qedit", cluster, "Size", "1")
    user.run("qedit", cluster, "ProcId", "7")
    user.run("hold", cluster)
    user.run("release", "-constraint", f"ClusterId == {cluster}")
    user.run("rm", "-constraint", "false")
    user.run("rm", cluster)
