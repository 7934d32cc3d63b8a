"""Jobs in sandboxes, between a real starter and a real shadow."""

import errno
import os
import random
import stat

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import RunOutcome, RunStarted, RunUpdate, StopCause
from support.runs import PlayedSchedd
from support.waiting import wait_until

WAIT_FOR = "until [ -e {} ]; do sleep 0.02; done"
LIST = "find . -type f ! -name '.*.ad' ! -name '_condor_*' ! -name 'job*.sh' | sort"


def files_below(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(str(path) for path in found if not path.match("job*.sh"))


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_inputs_arrive_and_new_and_changed_top_level_files_return(both, pool):
    for name in ("kept", "changed", "whole/sub/a", "contents/b", "deep/stdin"):
        pool.write(name, f"{name}\n")
    (pool.work / "kept").chmod(0o440)
    kept_inode = (pool.work / "kept").stat().st_ino
    program = pool.write(
        "job.sh",
        f"""
        #!/bin/sh
        {LIST}; cat; stat -c %a kept; grep -h -e '^ClusterId' -e '^Cpus' "$_CONDOR_JOB_AD" .machine.ad
        [ "$TMPDIR" = "$PWD" -a "$_CONDOR_SCRATCH_DIR" = "$(pwd -P)" ] || exit 1
        echo CHANGED > changed; echo > tool; chmod 751 tool; mkdir -p made/locked; echo > made/locked/x
        chmod 0 made/locked; mkfifo pipe; ln -s nowhere broken; ln -s tool link; echo oops >&2
        """,
    )
    program.chmod(0o644)
    run = both.launch(
        transfer=True,
        Cmd=str(program),
        In="deep/stdin",
        Out="out",
        Err="deep/err",
        TransferInput="kept, changed, whole, contents/",
    )
    ended = both.ended(run)

    assert (ended.outcome, ended.exit_code) == (RunOutcome.EXITED, 0)
    listing = "./b\n./changed\n./kept\n./stdin\n./whole/sub/a\n"
    assert pool.read("out") == listing + "deep/stdin\n440\nClusterId = 1\nCpus = 2\n"
    assert (pool.read("deep/err"), pool.read("changed"), pool.read("link")) == ("oops\n", "CHANGED\n", "\n")
    assert mode_of(pool.work / "tool") == 0o751 and (pool.work / "kept").stat().st_ino == kept_inode
    inputs = ["changed", "contents/b", "deep/stdin", "kept", "whole/sub/a"]
    assert files_below(pool.work) == sorted([*inputs, "deep/err", "link", "out", "tool"])
    assert both.started(run).input_bytes == program.stat().st_size + sum(len(name) + 1 for name in inputs)
    assert ended.usage.disk_kib > 0 and list(pool.home.execute_folder.iterdir()) == []


def test_listed_outputs_folders_and_remaps_land_where_htcondor_puts_them(both, pool):
    script = "mkdir -p o/x o/y/empty z k; for f in o/x/f o/y/g z/h k/i k/j m n unlisted; do echo > $f; done"
    remaps = "f = new/ff; k = kk; k/j = jj; h = hh; n = /dev/null"
    listed = "o/x/f, o/y, z/, k, m, n"
    assert both.run(script, transfer=True, TransferOutput=listed, TransferOutputRemaps=remaps).exit_code == 0
    assert files_below(pool.work) == ["hh", "jj", "kk/i", "m", "new/ff", "y/g"]
    assert (pool.work / "y/empty").is_dir()

    pool.write("second/p/q/r", "")
    options = {"TransferInput": "p/q/r", "TransferOutput": "o/x/f, z/", "Iwd": str(pool.work / "second")}
    both.run(f"{LIST}; {script}", transfer=True, PreserveRelativePaths=True, Out="out", **options)
    assert files_below(pool.work / "second") == ["o/x/f", "out", "p/q/r", "z/h"]
    assert pool.read("second/out") == "./p/q/r\n"


def test_large_files_and_odd_names_travel_both_ways(both, pool):
    content = random.Random(1).randbytes(40 * 2**20 + 17)
    name = os.fsdecode(b"caf\xe9 1")
    (pool.work / name).write_bytes(content)
    (pool.work / name).chmod(0o400)
    script = 'for f in caf*; do cp "$f" "$f.copy"; done; for n in $(seq 300); do : > empty$n; done'
    ended = both.run(script, transfer=True, TransferInput=name)
    assert (pool.work / f"{name}.copy").read_bytes() == content
    assert ended.output_bytes == len(content) and len(list(pool.work.glob("empty*"))) == 300


def test_a_missing_output_holds_the_job_after_the_rest_is_delivered(both, pool):
    script = "echo hi; echo why >&2; echo 1 > b; exit 3"
    ended = both.run(script, transfer=True, TransferOutput="absent, b", Out="both", Err="both")
    assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, 12, errno.ENOENT)
    assert ended.exit_code == 3 and "read absent:" in ended.reason and "code 3" in ended.reason
    assert (pool.read("both"), pool.read("b")) == ("hi\nwhy\n", "1\n")


def test_each_failed_transfer_has_its_code_and_names_the_file(both, pool):
    (pool.work / "big").write_bytes(bytes(2**21))
    (pool.work / "taken").mkdir()
    (pool.work / "looped").mkdir()
    (pool.work / "looped/up").symlink_to("..")
    os.mkfifo(pool.work / "pipe")
    cases = [
        ("true", {"TransferInput": "absent"}, 13, errno.ENOENT, "work/absent"),
        ("true", {"Iwd": "/no/such"}, 14, errno.ENOENT, "/no/such"),
        ("true", {"TransferInput": "looped"}, 13, errno.EISDIR, "looped/up"),
        ("true", {"TransferInput": "pipe"}, 13, errno.EINVAL, "work/pipe"),
        ("true", {"TransferInput": "big", "MaxTransferInputMB": 1}, 32, 0, "work/big"),
        ("head -c 2000000 /dev/zero > vast", {"MaxTransferOutputMB": 1}, 33, 0, "vast"),
        ("echo > taken", {}, 12, errno.EISDIR, "work/taken"),
        ("true", {"Out": "big/out"}, 12, errno.ENOTDIR, "big/out"),
        ("true", {"Out": "taken", "StreamOut": True}, 9, errno.EISDIR, "work/taken"),
        (None, {"Cmd": "absent", "TransferExecutable": False}, 6, errno.ENOENT, "absent"),
    ]
    for script, job, code, subcode, name in cases:
        ended = both.run(script, transfer=True, **job)
        assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, code, subcode), job
        assert name in ended.reason
    assert files_below(pool.work) == ["big", "pipe"]
    assert list(pool.home.execute_folder.iterdir()) == []


def test_on_success_keeps_a_failed_jobs_files_but_not_its_error(both, pool):
    options = {"transfer": True, "WhenToTransferOutput": "ON_SUCCESS", "TransferOutput": "a", "Err": "err"}
    assert both.run("echo why >&2; exit 1", **options).outcome is RunOutcome.EXITED
    assert (files_below(pool.work), pool.read("err")) == (["err"], "why\n")
    both.run("echo > a; exit 7", JobSuccessExitCode=7, **options)
    assert files_below(pool.work) == ["a", "err"]


def test_a_stale_runs_outputs_are_refused(both, pool):
    pool.write("result", "from the current run\n")
    run = both.launch(f"{WAIT_FOR.format(pool.folder / 'go')}; echo stale > result", transfer=True)
    both.started(run)
    del both.jobs[run]
    (pool.folder / "go").touch()
    assert both.ended(run).outcome is RunOutcome.LOST
    assert (files_below(pool.work), pool.read("result")) == (["result"], "from the current run\n")


def test_deaths_of_the_shadow_and_schedd_in_mid_transfer_cost_only_a_retry(both, pool):
    pool.write("in", "data\n")
    both.schedd.gate.clear()
    script = f"echo >> {pool.folder}/starts; {WAIT_FOR.format(pool.folder / 'go')}; cp in result"
    run = both.launch(script, transfer=True, TransferInput="in")
    wait_until(lambda: both.schedd.asked)
    silent, both.schedd = both.schedd, PlayedSchedd(pool.home, both.jobs)
    both.started(run)
    silent.gate.set()

    both.schedd.gate.clear()
    (pool.folder / "go").touch()
    wait_until(lambda: len(both.schedd.asked) == 2, "the check before the outputs take their names")
    assert pool.read("result") == "" and len(files_below(pool.work)) == 2
    pool.kill("shadow")
    both.schedd.gate.set()
    both.start_shadow()

    assert both.ended(run).outcome is RunOutcome.EXITED
    assert (files_below(pool.work), pool.read("result")) == (["in", "result"], "data\n")
    assert (pool.folder / "starts").read_bytes() == b"\n"


def test_streamed_output_shows_while_the_job_runs_and_outlives_the_shadow(both, pool):
    pool.write("out", "left by an earlier run, and longer\n")
    first, second = (WAIT_FOR.format(pool.folder / name) for name in ("go", "end"))
    script = f"echo 1; {first}; echo 2 >&2; {second}; echo 3"
    run = both.launch(script, transfer=True, Out="out", Err="out", StreamOut=True)
    wait_until(lambda: pool.read("out") == "1\n", "the first line")
    pool.kill("shadow")
    (pool.folder / "go").touch()
    both.start_shadow()
    wait_until(lambda: pool.read("out") == "1\n2\n", "the second line")

    (pool.work / "out").unlink()
    (pool.folder / "end").touch()
    assert both.ended(run).outcome is RunOutcome.EXITED
    assert pool.read("out") == "1\n2\n3\n"


def test_a_later_run_resumes_from_the_last_checkpoint(both, pool):
    script = f"""
        mkdir -p state; echo x >> state/steps; echo > scratch; steps=$(wc -l < state/steps); echo step $steps
        [ $steps -lt 3 ] && exit 85
        {WAIT_FOR.format(pool.folder / "go")}; cp state/steps result"""
    job = {"SuccessCheckpointExitCode": 85, "TransferCheckpoint": "state/steps", "TransferOutput": "result"}
    run = both.launch(script, transfer=True, Out="out", ClusterId=9, **job)
    both.heard(RunUpdate, run, lambda update: update.checkpoints == 2)
    assert both.stop(run, grace_s=0).outcome is RunOutcome.STOPPED
    saved = ["checkpoint-2/_condor_stdout", "checkpoint-2/state/steps"]
    assert (files_below(pool.home.spool_folder / "9.0"), files_below(pool.work)) == (saved, [])

    # A checkpoint that lacks a listed file does not replace the good one.
    ended = both.run("rm state/steps; exit 85", transfer=True, ClusterId=9, **job)
    assert ended.hold_code == HoldCode.TRANSFER_OUTPUT_ERROR
    assert files_below(pool.home.spool_folder / "9.0") == saved

    (pool.folder / "go").touch()
    assert both.run(script, transfer=True, Out="out", ClusterId=9, **job).exit_code == 0
    assert (pool.read("out"), pool.read("result")) == ("step 1\nstep 2\nstep 3\n", "x\nx\nx\n")


def test_an_evicted_job_gets_its_files_back_but_a_held_one_does_not(both, pool):
    script = f"""
        [ -e saved ] && exit 0
        trap 'echo progress > saved; exit 1' TERM; echo > {pool.work}/$1; sleep 600 & wait"""
    job = {"transfer": True, "WhenToTransferOutput": "ON_EXIT_OR_EVICT", "ClusterId": 9}
    for cause in (StopCause.HOLD, StopCause.VACATE):
        run = both.launch(script, Arguments=cause.value, **job)
        # Until its start is reported, a stop kills a job outright.
        both.heard(RunStarted, run)
        both.wait_for_text(cause.value)
        assert both.stop(run, cause).outcome is RunOutcome.STOPPED
        assert pool.read("saved") == ""

    assert both.run(script, **job).exit_code == 0
    assert pool.read("saved") == "progress\n"


def test_a_run_that_waits_for_an_absent_shadow_can_be_stopped(starter, pool):
    assert starter.stop(starter.launch("true", transfer=True)).outcome is RunOutcome.STOPPED
    assert list(pool.home.execute_folder.iterdir()) == []
