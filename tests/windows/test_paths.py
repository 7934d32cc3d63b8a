"""Windows paths in submit and DAG files, and files that another program holds open."""

import os

from pybatchd.common.platform.windows.files import file_system
from pybatchd.common.platform.windows.files.file_system import move_aside, why_unstorable
from pybatchd.daemons.starter.sandbox.folder import Sandbox
from support.submitting import Desk
from support.waiting import wait_until

NODE = """
    import os, sys, time
    print("out", os.environ["STORY"], flush=True)
    print("err", file=sys.stderr, flush=True)
    open(sys.argv[1] + ".pid", "w").write(str(os.getpid()))
    while sys.argv[1] != "first":
        time.sleep(0.1)
"""


def test_a_dag_with_drive_letters_and_mixed_slashes_is_removed_while_its_nodes_run(pool):
    pool.work = pool.work / "temp żółw"
    pool.write("new\\node.py", NODE)
    pool.write("note.bat", "@echo noted")
    upper = str(pool.work)
    lower = upper[0].lower() + upper[1:].replace("\\", "/")
    pool.write(
        "new\\node.sub",
        f"""
        executable = new\\node.py
        arguments = $(JOB)
        initialdir = {upper}
        log = {lower}/flow.nodes.log
        output = {lower}\\$(JOB).txt
        error = {upper}/$(JOB).txt
        getenv = true
        remove_kill_sig = SIGUSR1
        should_transfer_files = NO
        queue
        """,
    )
    nodes = "".join(f"JOB {name} new\\node.sub\n" for name in ("first", "left", "right"))
    pool.write(
        "flow.dag", f"{nodes}SCRIPT DEBUG pre.txt ALL PRE first note.bat\nPARENT first CHILD left right"
    )
    pool.environment["STORY"] = "inherited"
    pool.run("pysubmit_dag", "-include_env", "STORY", f"{lower}/flow.dag")
    pids = [int(pool.wait_for_file(f"{name}.pid")) for name in ("left", "right")]

    manager = min(ad["ClusterId"] for ad in pool.queue())
    pool.run("pyrm", manager)
    pool.wait_for_empty_queue()
    assert not any(map(pool.is_alive, pids))
    assert pool.read("first.txt").splitlines() == ["out inherited", "err"]
    assert "noted" in pool.read("pre.txt")
    assert "DONE first" in pool.read("flow.dag.rescue001")
    wait_until(lambda: pool.read("flow.nodes.log").count("Job was aborted") == 2, "both nodes' last events")
    wait_until(lambda: "Job was aborted" in pool.read("flow.dag.dagman.log"), "the manager's last event")


def test_only_a_path_on_a_mapped_drive_draws_a_warning(tmp_path, monkeypatch):
    desk = Desk(tmp_path)
    desk.jobs("queue")
    assert desk.warnings == []
    monkeypatch.setattr(file_system, "_is_remote", lambda drive: drive == "C:")
    desk.jobs("queue 2")
    assert ["C: is a mapped drive" in warning for warning in desk.warnings] == [True]


def test_a_log_that_is_held_open_is_rotated(tmp_path):
    log = tmp_path / "log"
    log.write_bytes(b"old")
    with log.open("rb"):
        move_aside(log, f"{log}.1")
    assert (log.read_bytes(), (tmp_path / "log.1").read_bytes()) == (b"", b"old")


def test_a_sandbox_is_emptied_at_once_and_removed_when_another_program_closes_its_file(tmp_path):
    folder = tmp_path / "sandbox"
    (folder / "inner").mkdir(parents=True)
    for name in ("held", "inner/read-only"):
        (folder / name).write_bytes(b"x")
    os.chmod(folder / "inner/read-only", 0o444)
    with (folder / "held").open("rb"):
        Sandbox(str(folder), {}, set()).remove()
        assert os.listdir(folder) == ["held"]
    wait_until(lambda: not folder.exists(), "the sandbox to go")


def test_names_that_windows_would_change_or_misread_are_unstorable():
    assert all(map(why_unstorable, ["a:b", "..\\up", "sub/NUL", "com1.txt", "end.", "end ", "what?"]))
    assert not any(map(why_unstorable, ["a b/żółw.txt", ".hidden", "console", "com10"]))
