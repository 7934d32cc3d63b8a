"""What a job's process finds when it starts."""

import os
import resource

from pybatchd.common.classad.formats import parse_long
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.match_macros import SCRATCH_DIR_MARKER


def test_each_job_without_a_sandbox_reads_its_own_ads(starter, pool):
    script = 'cat "$_CONDOR_JOB_AD" > job.ad; cat "$_CONDOR_MACHINE_AD" > machine.ad'
    for attributes in ({"Note": "long " * 100}, {}):
        starter.run(script, **attributes)
        (job,), (machine,) = (parse_long(pool.read(name), name) for name in ("job.ad", "machine.ad"))
        assert (job.get("Note"), machine["Name"]) == (attributes.get("Note"), "slot1_1@host")

    # A job that puts a link in the place of its ad must not make the next job's ad overwrite that file.
    pool.write("precious", "data")
    starter.run('ln -sf "$PWD/precious" "$_CONDOR_JOB_AD"')
    starter.run(script)
    assert pool.read("precious") == "data"


def test_the_scratch_folder_is_filled_into_arguments_and_environment(starter, pool):
    starter.run(
        'echo "$_CONDOR_SCRATCH_DIR" "$1" "$CACHE" > seen',
        Arguments=f"--in={SCRATCH_DIR_MARKER}",
        Environment=f"CACHE={SCRATCH_DIR_MARKER}/cache",
    )
    scratch, *filled = pool.read("seen").split()
    assert filled == [f"--in={scratch}", f"{scratch}/cache"]


def test_a_job_starts_in_its_remote_folder_while_its_files_stay_in_the_initial_one(both, pool):
    remote = pool.work / "elsewhere"
    remote.mkdir()
    for transfer in (False, True):
        both.run("pwd -P", transfer=transfer, RemoteIwd=str(remote), Out=f"{transfer}.out")
        assert pool.read(f"{transfer}.out") == f"{os.path.realpath(remote)}\n"

    ended = both.run("true", RemoteIwd=str(remote / "absent"))
    assert ended.hold_code == HoldCode.IWD_ERROR and "`remote_initialdir`" in ended.reason


def test_stack_and_core_limits_are_the_jobs_own_or_else_htcondors(starter, pool):
    def in_units(limit, unit, wanted=None):
        hard = resource.getrlimit(limit)[1]
        size = min(each for each in (hard, wanted, 2**70) if each is not None and each >= 0)
        return "unlimited" if size == 2**70 else str(size // unit)

    script = "ulimit -s; ulimit -c"
    starter.run(script, Out="own", StackSize=2**22, CoreSize=2**12)
    starter.run(script, Out="usual")
    stack, core = resource.RLIMIT_STACK, resource.RLIMIT_CORE
    assert pool.read("own").split() == [in_units(stack, 1024, 2**22), in_units(core, 512, 2**12)]
    assert pool.read("usual").split() == [in_units(stack, 1024), "0"]


def test_streamed_output_survives_being_opened_again_and_a_failed_write_holds_the_job(both, pool):
    script = "for n in 1 2; do echo out $n > /dev/stdout; echo err $n > /dev/stderr; done"
    for transfer in (False, True):
        both.run(script, transfer=transfer, Out="out", Err="err", StreamOut=True, StreamErr=True)
        assert (pool.read("out"), pool.read("err")) == ("out 1\nout 2\n", "err 1\nerr 2\n")

    resource.prlimit(both.starter.pid, resource.RLIMIT_FSIZE, (2**20, 2**20))
    ended = both.run("head -c 1050000 /dev/zero", Out="large", StreamOut=True)
    assert ended.hold_code == HoldCode.UNABLE_TO_OPEN_OUTPUT and "File too large" in ended.reason
