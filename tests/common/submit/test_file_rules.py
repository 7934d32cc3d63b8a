"""What a submit refuses, and what it lets pass, about a job's own files."""

import os

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.files import needs_sandbox

YES = "should_transfer_files = YES\n"


@pytest.fixture
def files(desk):
    for name in ("data", "a/x", "b/x", "a/sub/y", "b/sub/y", "c/run.sh", "c/sub/z"):
        desk.write(name, name)
    desk.write("copy/x", "a/x")
    (desk.folder / "link").symlink_to("data")
    (desk.folder / "future").symlink_to("job.log")
    os.link(desk.folder / "data", desk.folder / "twin")
    return desk


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *(
            (f"input = data\noutput = {name}", "overwrite the job's standard input")
            for name in ("data", "./a/../data", "new/../data", "link", "twin")
        ),
        ("transfer_input_files = data\noutput = data", "overwrite the job's input file"),
        (f"{YES}input = data\nerror = data", "Standard error would overwrite"),
        (f"{YES}input = data\noutput = data\nstream_output = true", "overwrite the job's standard input"),
        (f"{YES}output = run.sh", "overwrite the job's executable"),
        ("initialdir = a\nerror = ../run.sh", "overwrite the job's executable"),
        ("log = job.log\noutput = future", "overwrite the job's log"),
        ('log = job.log\noutput = out\ntransfer_output_remaps = "out = job.log"', "overwrite the job's log"),
        ("input = data\noutput = $(name)\nqueue name in (fine, data)", "overwrite the job's standard input"),
        ("output = data\nerror = link\nstream_error = true", "under another name"),
        ("transfer_input_files = a/x, b/x", "both arrive in the sandbox as x"),
        ("transfer_input_files = a/, b/x", "both arrive in the sandbox as x"),
        ("transfer_input_files = a/sub, b/sub", "both arrive in the sandbox as sub/y"),
        ("transfer_input_files = c/run.sh", "both arrive in the sandbox as run.sh"),
        ("input = a/x\ntransfer_input_files = http://host.example/x", "both arrive in the sandbox as x"),
        ("transfer_output_files = a/r, b/r", "The output a/r and the output b/r are both bound"),
        ('transfer_output_remaps = "p = d/r; q = d/./r"', "The output p and the output q are both bound"),
        ('transfer_output_remaps = "a/r = d/; b/r = d/"', "are both bound"),
        ("output = r\ntransfer_output_files = r", "Standard output and the output r"),
        ('log = job.log\ntransfer_output_remaps = "r = job.log"', "The job's log and the output r"),
        ('should_transfer_files = NO\ntransfer_output_remaps = "p = q"', "should_transfer_files is NO"),
        ('universe = local\ntransfer_output_remaps = "p = q"', "a local job transfers none"),
        ('transfer_output_remaps = "p = file://elsewhere/q"', "has the form file:///path"),
        ("log = https://host.example/q", "cannot go to a URL"),
        ("output = https://host.example/q\nstream_output = true", "cannot be streamed"),
        ("output_destination = results", "not a URL"),
        ("output_destination = s3://b\nshould_transfer_files = NO", "needs file transfer"),
        ("transfer_plugins = s3", "not of the form"),
        ('transfer_output_remaps = "p = data/q"', "is not a folder"),
        ("log = data/deeper/log", "is not a folder"),
        ("output = ~/out", "no shell expands ~"),
        ("output = results/", "names a folder"),
    ],
)
def test_a_job_that_would_lose_a_file_is_refused_with_the_cause(files, text, words):
    with pytest.raises(UserError) as refusal:
        files.jobs(text if "queue" in text else f"{text}\nqueue")
    assert words in refusal.value.problem


@pytest.mark.parametrize(
    "text",
    [
        "output = both\nerror = ./both\nlog = shared.log\nqueue 2",
        "output = /dev/null\nerror = /dev/null\nlog = /dev/null\nqueue",
        f"{YES}input = data\noutput = data\nqueue",
        f"{YES}transfer_input_files = data\ntransfer_output_files = data\nqueue",
        "input = data\ntransfer_input_files = data, ./data, run.sh\nqueue",
        "transfer_input_files = a/x, copy/x, a/sub, c/sub\nqueue",
        "transfer_input_files = a/x, b/x\npreserve_relative_paths = true\nqueue",
        "transfer_output_files = a/r, b/r\npreserve_relative_paths = true\nqueue",
        'transfer_output_files = a/r, b/r\ntransfer_output_remaps = "a/r = one; b/r = two"\nqueue',
        'transfer_output_remaps = "p = d/; q = d/; r = /dev/null; s = /dev/null"\nqueue',
        "output = new/$(Cluster)/out\nlog = new/$(Cluster)/log\nqueue",
    ],
)
def test_files_that_can_share_a_name_safely_are_accepted_in_silence(files, text):
    assert files.jobs(text) and files.warnings == []


def test_quotes_and_file_urls_are_taken_off_a_streams_name(files):
    job = files.job(f'output = "my out"\nerror = file://{files.folder}/e%20rr\nqueue')
    assert (job["Out"], job["Err"]) == ("my out", f"{files.folder}/e rr")


@pytest.mark.parametrize(
    ("text", "is_needed"),
    [
        ('transfer_output_remaps = "p = q"', True),
        ("transfer_input_files = a/", True),
        ("transfer_input_files = a, b/x, ./", False),
        ("transfer_input_files = a/\npreserve_relative_paths = true", False),
    ],
)
def test_remaps_and_a_folders_contents_need_a_sandbox(files, text, is_needed):
    assert needs_sandbox(files.job(f"{text}\nqueue", check_files=False)) is is_needed


def test_a_remap_of_a_file_that_the_list_leaves_out_is_named(files):
    files.job('transfer_output_files = a/p, d\ntransfer_output_remaps = "p = 1; d/e = 2; q = 3"\nqueue')
    assert ["q is not among the listed outputs" in each for each in files.warnings] == [True]
