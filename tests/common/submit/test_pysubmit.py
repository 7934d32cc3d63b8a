"""What a dry run prints. The layouts are those of condor_submit 25.7.2."""

import io
import re
import subprocess
import sys

import pytest

from pybatchd.commands import pysubmit

JOB = "executable = run.sh\narguments = $(Process) $(word)\nqueue 2\n"


@pytest.fixture
def run(desk, monkeypatch, capsys):
    desk.write("job.sub", JOB)
    monkeypatch.chdir(desk.folder)
    monkeypatch.setenv("PYBATCHD_HOME", str(desk.folder / "no pool"))

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), encoding="utf-8"))
        return pysubmit.main(words), *capsys.readouterr()

    return run


def test_a_dry_run_writes_the_cluster_and_then_each_jobs_differences(run, desk):
    assert run("-dry-run", "ads", "job.sub") == (0, "Dry-Run job(s)..\n2 job(s) dry-run to cluster 1.\n", "")
    ads = (desk.folder / "ads").read_text(encoding="utf-8")
    assert ads.startswith("\nClusterId=1\n")
    assert ads.endswith('\nProcId=0\nJobStatus=1\n\nProcId=1\nJobStatus=1\nArgs="1"\n')
    assert not (desk.folder / "no pool").exists()


def test_a_full_dry_run_prints_whole_ads_after_the_summary(run):
    summary, first, second = run("-dry-run:full", "-", "job.sub")[1].split("\n\n")
    assert summary == "Dry-Run job(s)..\n2 job(s) dry-run to cluster 1."
    assert second == first.replace('Args = "0"', 'Args = "1"').replace("ProcId = 0", "ProcId = 1") + "\n"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("output = run.sh", "would overwrite the job's executable"),
        ("transfer_input_files = a/data, b/data", "would both arrive in the sandbox as data"),
        ("transfer_output_files = a/result, b/result", "are both bound for"),
    ],
)
def test_a_dry_run_refuses_files_that_would_overwrite_each_other(run, desk, lines, cause):
    desk.write("bad.sub", f"executable = run.sh\nshould_transfer_files = YES\n{lines}\nqueue\n")
    status, _, err = run("-dry-run", "-", "bad.sub")
    assert (status, cause in err) == (1, True)


def test_several_files_make_one_cluster_each(run):
    assert run("--terse", "-dry-run", "ads", "job.sub", "job.sub")[1] == "1.0 - 1.1\n2.0 - 2.1\n"
    assert run("-single-cluster", "-dry-run", "ads", "job.sub", "job.sub")[0] == 1
    assert run("-maxjobs", "3", "-dry-run", "ads", "job.sub", "job.sub")[0] == 1


def test_a_mistake_in_the_second_file_leaves_nothing(run, desk):
    desk.write("bad.sub", "executable = run.sh\n\nrank = (1\nqueue\n")
    status, out, err = run("-dry-run", "ads", "job.sub", "bad.sub")
    assert (status, out) == (1, "")
    assert err.startswith("bad.sub:3: ")
    assert not (desk.folder / "ads").exists()


def test_a_dash_reads_standard_input_and_is_verbose_unless_terse(run):
    out = run("-dry-run", "ads", "-", stdin=JOB.encode())[1]
    assert re.fullmatch(r"\n\*\* Proc 1\.0:\n(\w+ = .*\n)+\n\*\* Proc 1\.1:\n(\w+ = .*\n)+\n", out)
    assert run("-terse", "-dry-run", "ads", "-", stdin=JOB.encode("utf-16"))[1] == "1.0 - 1.1\n"


def test_a_job_needs_no_file_and_its_items_can_be_piped_in(run):
    out = run("-dry-run", "-", "shell=echo $(n)", "-queue", "n", "from", "-", stdin=b"a\nb\n")[1]
    assert re.findall(r"Arguments=(.*)", out) == ["\"-c 'echo a'\"", "\"-c 'echo b'\""]


def test_a_batch_name_stays_text(run):
    out = run("-dry-run", "-", "-batch-name", 'say "hi"\nqueue 9', "job.sub")[1]
    assert 'JobBatchName="say \\"hi\\"\\nqueue 9"\n' in out


def test_warnings_go_to_standard_error(run):
    status, out, err = run("-terse", "-dry-run", "ads", "job.sub", "-append", "Arguements = a")
    assert (status, out) == (0, "1.0 - 1.1\n")
    assert "warning: Arguements" in err


@pytest.mark.parametrize("words", [["job.sub"], ["./job.sub", "job.sub"], ["job.sub", "other.sub"]])
def test_a_dry_run_never_overwrites_the_submit_file(run, desk, words):
    desk.write("other.sub", JOB)
    assert run("-dry-run", *words)[0] == 1
    assert (desk.folder / "job.sub").read_text(encoding="utf-8") == JOB


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_encoding_line_ends_tabs_and_letter_case_change_nothing(run, desk, encoding):
    clean = run("-dry-run", "-", "job.sub")
    saved = (
        JOB.replace("\n", "\r\n").replace(" = ", "\t=\t").replace("queue", "QUEUE").replace("exec", "Exec")
    )
    (desk.folder / "job.sub").write_bytes(saved.encode(encoding))
    assert run("-dry-run", "-", "job.sub") == clean


def test_without_a_pool_pysubmit_says_how_to_start_one(run):
    status, out, err = run("job.sub")
    assert (status, out) == (1, "")
    assert "pymaster start" in err


def test_pysubmit_starts_without_the_daemons_libraries():
    code = "import sys, pybatchd.commands.pysubmit, pybatchd.jobs.submit_request; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"trio", "structlog", "attr", "regex"}.isdisjoint(loaded.split())


def test_the_job_id_comes_before_any_warning(desk):
    desk.write("job.sub", "executable = run.sh\ncolour = blue\nqueue\n")
    command = [sys.executable, "-c", "from pybatchd.commands.pysubmit import main; main()"]
    merged = subprocess.run(
        [*command, "--terse", "-dry-run", "ads", "job.sub"],
        cwd=desk.folder,
        env={"PYBATCHD_HOME": str(desk.folder / "no pool")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert merged.stdout.startswith("1.0 - 1.0\njob.sub:2: warning: colour")


def test_harmless_flags_change_nothing_and_dump_writes_whole_ads(run, desk):
    plain = run("-dry-run:full", "plain", "job.sub")[:2]
    assert run("-debug", "-unused", "-factory", "-disable", "-dump", "dumped", "job.sub")[:2] == plain
    assert (desk.folder / "dumped").read_bytes() == (desk.folder / "plain").read_bytes()


@pytest.mark.parametrize(
    "flags", ["-terse -verbose", "-remote a -name b", "-dump a -dry-run b", "-interactive -terse"]
)
def test_flags_that_cannot_be_obeyed_are_refused_by_name(run, flags):
    status, out, err = run(*flags.split(), "job.sub")
    assert (status, out) == (1, "")
    assert all(word in err for word in flags.split() if word.startswith("-"))


def test_a_value_from_the_command_line_that_the_file_overrides_is_pointed_out(run):
    assert "-append arguments=" in run("-dry-run", "ads", "job.sub", "arguments=other")[2]
    assert run("-dry-run", "ads", "job.sub", "word=other")[2] == ""


def test_with_file_checks_disabled_an_input_need_not_exist_yet(desk):
    assert desk.job("transfer_input_files = later", trust_files=True)["TransferInput"] == "later"
