"""In a real pool, each result reaches its place, or the job is held and no file is lost."""

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.transfer import Piece
from pybatchd.common.transfer.errors import HoldError
from pybatchd.daemons.starter.sandbox.folder import Sandbox
from support.shared_pool import module_pool, running  # noqa: F401
from support.waiting import wait_until

YES = "should_transfer_files = YES\n"


@pytest.fixture
def pool(running):  # noqa: F811
    return running


def submit(pool, script, lines, queue="queue"):
    pool.write("job.sh", f"#!/bin/sh\n{script}\n")
    return pool.submit(f"executable = job.sh\n{lines}\n{queue}\n")


def succeed(pool, script, lines):
    cluster = submit(pool, script, lines)
    ad = wait_until(lambda: (ad := pool.job(cluster))["JobStatus"] >= JobStatus.COMPLETED and ad, "its end")
    assert (ad.get("HoldReason"), ad.get("ExitCode")) == (None, 0)
    return ad


def hold_reason(pool, script, lines):
    return pool.wait_for_status(submit(pool, script, lines), JobStatus.HELD)["HoldReason"]


def test_remaps_fill_folders_and_follow_file_urls_without_a_transfer_line(pool):
    (pool.work / "there").mkdir()
    script = "mkdir tables deep; for f in a b c tables/d deep/e; do echo $f > $f; done; echo said"
    remaps = f"a = new/er/; b = there; c = file://{pool.work}/url/c; tables = t; deep/e = e; out = logs/"
    ad = succeed(pool, script, f'output = out\ntransfer_output_remaps = "{remaps}"')
    texts = [pool.read(name) for name in ("new/er/a", "there/b", "url/c", "t/d", "e", "logs/out")]
    assert texts == ["a\n", "b\n", "c\n", "tables/d\n", "deep/e\n", "said\n"]
    assert "FoldersLeftBehind" not in ad


@pytest.mark.parametrize("mode", ["", YES, f"{YES}stream_output = true\n"])
def test_missing_folders_of_output_error_and_log_are_made(pool, mode):
    succeed(pool, "echo o; echo e >&2", f"{mode}output = o/1/out\nerror = e/1/err\nlog = l/1/log")
    assert (pool.read("o/1/out"), pool.read("e/1/err"), pool.read("l/1/log")[:4]) == ("o\n", "e\n", "000 ")


def test_a_file_with_the_name_of_standard_output_is_kept_beside_it(pool):
    reason = hold_reason(pool, "echo said; echo written > out", f"{YES}output = out")
    assert (pool.read("out"), pool.read("out.conflict1")) == ("said\n", "written\n")
    assert "out.conflict1" in reason


def test_outputs_of_two_folders_with_one_name_are_both_kept(pool):
    script = "mkdir a b; echo 1 > a/x; echo 2 > b/x; mkdir a/y; echo 3 > a/y/z; echo 4 > b/y"
    hold_reason(pool, script, f"{YES}transfer_output_files = a/, b/")
    assert [pool.read(name) for name in ("x", "x.conflict1", "y/z", "y.conflict1")] == [
        "1\n",
        "2\n",
        "3\n",
        "4\n",
    ]


def test_standard_output_and_error_may_share_a_name_if_no_data_is_lost(pool):
    succeed(pool, "echo written > quiet", f"{YES}output = quiet")
    succeed(pool, "echo same | tee same", f"{YES}output = same")
    (pool.work / "alias").symlink_to("both")
    succeed(pool, "echo o; echo e >&2", f"{YES}output = both\nerror = alias")
    assert [pool.read(name) for name in ("quiet", "same", "both")] == ["written\n", "same\n", "o\ne\n"]


def test_only_a_successful_run_updates_its_input_through_standard_output(pool):
    pool.write("data", "b\na\n")
    lines = f"{YES}input = data\noutput = data"
    assert pool.wait_for_history(submit(pool, "echo broken; exit 1", lines))["ExitCode"] == 1
    assert pool.read("data") == "b\na\n"
    succeed(pool, "sort", lines)
    assert pool.read("data") == "a\nb\n"


@pytest.mark.parametrize(("mode", "victim"), [("", "data"), ("", "job.log"), (YES, "job.sh")])
def test_a_link_made_after_the_submit_holds_the_job_before_it_destroys_a_file(pool, mode, victim):
    pool.write("data", "precious")
    cluster = submit(pool, "echo hi", f"{mode}input = data\noutput = out\nlog = job.log\nhold = true")
    before = pool.read(victim)
    (pool.work / "out").symlink_to(victim)
    pool.run("pyrelease", cluster)
    wait_until(lambda: "would overwrite" in pool.job(cluster).string("HoldReason"), "the hold")
    assert before and pool.read(victim).startswith(before)


def test_inputs_that_collide_only_after_the_submit_hold_the_job(pool):
    pool.write("a/x", "1"), pool.write("b/y", "2")
    cluster = submit(pool, "true", "transfer_input_files = a/, b/\nhold = true")
    pool.write("b/x", "3")
    pool.run("pyrelease", cluster)
    wait_until(lambda: "both arrive as x" in pool.job(cluster).string("HoldReason"), "the hold")


@pytest.mark.parametrize(
    "lines",
    [
        "transfer_output_files = old",
        f"{YES}transfer_output_files = old",
        'transfer_output_remaps = "new = old"',
    ],
)
def test_a_run_that_leaves_an_old_output_in_place_is_held(pool, lines):
    pool.write("old", "yesterday")
    assert " old" in hold_reason(pool, "true", lines) and pool.read("old") == "yesterday"


def test_a_remap_into_an_existing_folder_takes_standard_output_and_notices_an_old_file(pool):
    pool.write("there/old", "yesterday")
    reason = hold_reason(
        pool, "echo said", 'output = out\ntransfer_output_remaps = "out = there; old = there"'
    )
    assert "there/old" in reason and (pool.read("there/out"), pool.read("there/old")) == (
        "said\n",
        "yesterday",
    )


def test_a_spooled_job_fetched_without_its_key_returns_its_remapped_folder(pool):
    pool.write("job.sh", "#!/bin/sh\nmkdir t=1; echo row > t=1/a\n")
    pool.write("job.sub", 'executable = job.sh\ntransfer_output_remaps = "t\\=1 = tables"\nqueue\n')
    job_id = pool.run("pysubmit", "-spool", "-terse", "job.sub").stdout.split()[0]
    pool.wait_for_status(job_id, JobStatus.COMPLETED)
    (pool.home.path / "spool.key").unlink()
    pool.run("pytransfer_data", job_id)
    assert pool.read(f"{job_id}/t=1/a") == "row\n"


def test_a_job_without_a_sandbox_may_rewrite_its_outputs_and_leave_its_inputs(pool):
    pool.write("old", "same\n"), pool.write("state", "")
    lines = "transfer_input_files = state\ntransfer_output_files = old, state\noptional_output_files = core"
    succeed(pool, "echo same > old", lines)


def test_folders_with_new_files_that_do_not_return_are_named(pool):
    pool.write("read/x", ""), pool.write("written/x", "")
    ad = succeed(pool, "mkdir made; touch made/y written/y", f"{YES}transfer_input_files = read, written")
    assert ad["FoldersLeftBehind"] == "made, written"


@pytest.mark.parametrize("command", ["pyhold", "pyrm"])
def test_a_stopped_job_returns_its_streams_and_nothing_else(pool, command):
    script = f"echo o; echo e >&2; touch partial {pool.work}/began; exec sleep 100"
    cluster = submit(pool, script, f"{YES}output = out\nerror = err\nlog = log")
    wait_until((pool.work / "began").exists, "the job to begin")
    pool.run(command, cluster)
    wait_until(lambda: "\n012 " in pool.read("log") or "\n009 " in pool.read("log"), "the event")
    assert (pool.read("out"), pool.read("err"), (pool.work / "partial").exists()) == ("o\n", "e\n", False)


def test_an_input_does_not_replace_one_that_the_file_system_gives_the_same_name(tmp_path):
    sandbox = Sandbox(str(tmp_path / "sandbox"), {}, set())
    sandbox.fill([Piece("name", 0o644, b"first")])
    # A link makes two names open one file, as on a file system that ignores case.
    (tmp_path / "sandbox" / "NAME").symlink_to("name")
    with pytest.raises(HoldError, match="cannot tell its name"):
        sandbox.fill([Piece("NAME", 0o644, b"second")])
    assert sandbox.read("name", 0, 99) == b"first"
