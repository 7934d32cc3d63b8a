"""Workflows."""

from ..user import EXECUTE, HOLD, WAITER

# Notes its arguments after the first in a file named by the first. Fails while NAME.broken exists.
STEP = 'name=$1; shift; echo "$name $*" >> $name.ran; echo $name >> order; [ ! -e $name.broken ] || exit 3'


def _prepare(user, dag):
    user.script("step.sh", STEP)
    user.write("waiter.sh", WAITER)
    common = "should_transfer_files = NO\nlog = jobs.log\n"
    user.write("step.sub", common + "executable = step.sh\narguments = $(JOB) $(words)\nqueue $(jobs:1)\n")
    user.write("wait.sub", common + f"executable = waiter.sh\narguments = {user.folder}\nqueue\n")
    user.write("flow.dag", dag)


def dag_diamond(user):
    user.script("join.sh", "cat A.ran B.ran C.ran > joined; rm order")
    _prepare(
        user,
        """
        JOB A step.sub
        JOB B step.sub
        JOB C step.sub
        JOB D {
            executable = join.sh
            should_transfer_files = NO
            log = jobs.log
        }
        VARS B words="left side"
        VARS C words="$(JOB)-right" jobs="2"
        PRIORITY C 5
        PARENT A CHILD B C
        PARENT B C CHILD D
        """,
    )
    user.submit_dag("manager")


def dag_scripts(user):
    user.write("A.broken")
    user.write("skip.broken")
    _prepare(
        user,
        """
        JOB A step.sub
        SCRIPT PRE A step.sh pre $JOB $RETRY $MAX_RETRIES $DAG_STATUS $FAILED_COUNT
        SCRIPT POST A step.sh post $JOB $RETURN $PRE_SCRIPT_RETURN
        JOB B step.sub
        SCRIPT PRE B step.sh skip
        SCRIPT POST B step.sh never
        PRE_SKIP B 3
        JOB C step.sub NOOP
        SCRIPT POST C step.sh after_noop $RETURN $PRE_SCRIPT_RETURN
        PARENT A CHILD B
        PARENT B CHILD C
        """,
    )
    user.submit_dag("manager")


def dag_retry(user):
    user.write("A.broken")
    user.write("B.broken")
    user.script("mend.sh", '[ "$1" = 0 ] || rm A.broken')
    _prepare(
        user,
        """
        JOB A step.sub
        VARS A words="try $(RETRY)"
        SCRIPT PRE A mend.sh $RETRY
        RETRY A 3
        JOB B step.sub
        RETRY B 3 UNLESS-EXIT 3
        PARENT A CHILD B
        """,
    )
    user.submit_dag("manager")


def dag_failure_and_rescue(user):
    user.write("B.broken")
    _prepare(
        user,
        """
        JOB A step.sub
        JOB B step.sub
        JOB C step.sub
        PARENT A CHILD B
        PARENT B CHILD C
        """,
    )
    first = user.submit_dag("first")
    user.wait_for_end(first)
    user.wait_for_output("", "q", first, "-af", "ClusterId")
    (user.folder / "B.broken").unlink()
    user.submit_dag("second")


def dag_final_node(user):
    user.write("A.broken")
    _prepare(
        user,
        """
        JOB A step.sub
        JOB B step.sub
        PARENT A CHILD B
        FINAL F step.sub
        VARS F words="$(DAG_STATUS) $(FAILED_COUNT)"
        NODE_STATUS_FILE status
        """,
    )
    user.submit_dag("manager")


def dag_abort(user):
    user.write("A.broken")
    _prepare(user, "JOB A step.sub\nJOB B step.sub\nPARENT A CHILD B\nRETRY A 2\nABORT-DAG-ON A 3 RETURN 1\n")
    user.submit_dag("manager")


def dag_splice_and_subdag(user):
    user.write("part.dag", "JOB X step.sub\n")
    user.write("inner.dag", "JOB Y step.sub\n")
    _prepare(user, "SPLICE S part.dag\nSUBDAG EXTERNAL I inner.dag\nPARENT S CHILD I\n")
    user.submit_dag("manager")


def dag_removal(user):
    _prepare(
        user,
        """
        JOB A step.sub
        JOB B wait.sub
        JOB C step.sub
        PARENT A CHILD B
        PARENT B CHILD C
        FINAL F step.sub
        VARS F words="$(DAG_STATUS)"
        """,
    )
    manager = user.submit_dag("manager")
    user.wait_for_lines("starts")
    user.wait_for_executions(2)
    user.run("rm", manager)


def dag_held_and_released(user):
    _prepare(user, "JOB A wait.sub\nJOB B step.sub\nPARENT A CHILD B\n")
    manager = user.submit_dag("manager")
    user.wait_for_lines("starts")
    user.run("hold", manager)
    user.wait_for_event(manager, HOLD)
    user.run("release", manager)
    user.wait_for_event(manager, EXECUTE, count=2)
    user.write("go")


def dag_node_with_one_failing_job(user):
    _prepare(user, "JOB A pair.sub\nSCRIPT POST A step.sh post $RETURN\n")
    lines = "executable = /bin/false\nrequirements = ProcId == 0\nlog = jobs.log\nqueue 2\n"
    user.write("pair.sub", lines)
    user.submit_dag("manager")


def dag_script_deferred_and_killed(user):
    user.script("later.sh", "echo try >> tries; [ $(wc -l < tries) = 2 ] || exit 4")
    user.script("killed.sh", "kill -KILL $$")
    user.write("killed.sub", "executable = killed.sh\nlog = jobs.log\nqueue\n")
    _prepare(user, "JOB A killed.sub\nSCRIPT DEFER 4 1 PRE A later.sh\nSCRIPT POST A step.sh post $RETURN\n")
    user.submit_dag("manager")
