"""Transfer plugins and outputs to URLs, from the submit file to the stored result."""

import os

import psutil
import pytest

from support.pool import Pool
from support.submitting import Desk
from support.url_store import PLUGIN, web_store
from support.waiting import wait_until

HELD = 5
ONE_FILE_PLUGIN = """
    #!/bin/sh
    case $1 in
        -classad) echo 'SupportedMethods = "old"' ;;
        old://hang/*) setsid sleep 1000 & echo $! > "$STORE/helper"; wait ;;
        old://*) cp "$STORE/${1#old://}" "$2" ;;
        *) cp "$1" "$STORE/${2#old://}" ;;
    esac
"""


@pytest.fixture(scope="module")
def plugin_pool(tmp_path_factory):
    pool = Pool(tmp_path_factory.mktemp("plugins"))
    plugins = [pool.write("store.py", PLUGIN), pool.write("old.sh", ONE_FILE_PLUGIN), "/no/such/plugin"]
    try:
        yield pool.start(f"FILETRANSFER_PLUGINS = {', '.join(map(str, plugins))}")
    finally:
        assert pool.close() == []


@pytest.fixture
def running(plugin_pool, tmp_path):
    plugin_pool.work = tmp_path
    plugin_pool.write("store/a", "A")
    plugin_pool.write("store/b", "B")
    return plugin_pool


def submit(pool, *lines):
    return pool.submit("\n".join([f"environment = STORE={pool.work}/store", *lines, "queue"]))


def finish(pool, *lines):
    assert pool.wait_for_history(submit(pool, *lines))["ExitCode"] == 0


def hold_of(pool, *lines):
    job = pool.wait_for_status(submit(pool, *lines), HELD)
    return job["HoldReasonCode"], job["HoldReasonSubCode"], job["HoldReason"]


def test_a_hosts_plugins_fetch_inputs_and_send_outputs_in_one_call_each(running):
    finish(
        running,
        "shell = cat a b - > both; mkdir -p deep/er; echo C > deep/er/c; echo D > d; echo said",
        "transfer_input_files = store://x/a, osdf:///b",
        "input = old://calls",
        "output = out",
        "transfer_output_files = both, deep, d",
        'transfer_output_remaps = "both = store://x/new/; deep = store://x/tree; d = old://d"',
    )
    assert running.read("store/new/both") == "AB-infile -outfile\n"
    assert [running.read(name) for name in ("store/tree/er/c", "store/d", "out")] == ["C\n", "D\n", "said\n"]
    assert running.read("store/calls").splitlines() == ["-infile -outfile", "-infile -outfile -upload"]
    assert sorted(os.listdir(running.work)) == ["job.sub", "out", "store"]
    methods, problems = running.run(
        "pystatus", "-af:n", "HasFileTransferPluginMethods", "TransferPluginProblems"
    ).stdout.splitlines()[:2]
    assert methods.strip() == "http,https,file,store,osdf,old" and "/no/such/plugin" in problems


def test_a_job_waits_for_a_host_with_its_method_unless_it_brings_the_plugin(running):
    lines = "shell = cp a copy", "transfer_input_files = s3://bucket/a"
    waiting = submit(running, *lines)
    running.write("tools/mine.py", PLUGIN).chmod(0o644)
    finish(running, *lines, "transfer_plugins = s3, gs = tools/mine.py")
    assert running.read("copy") == "A" and not {"a", "mine.py"}.intersection(os.listdir(running.work))
    assert running.job(waiting)["JobStatus"] == 1
    wait_until(lambda: "transfer plugin for s3 URLs" in running.run("pyq", "-why", waiting).stdout)


def test_an_edit_of_a_jobs_urls_changes_which_plugins_it_requires(running):
    lines = "shell = cp a copy", "should_transfer_files = YES", "hold = true"
    job = submit(running, *lines, "transfer_input_files = store://x/a")
    running.run("pyqedit", job, "transfer_input_files", "s3://bucket/a")
    requirements = running.job(job)["Requirements"].text
    assert '"s3"' in requirements and '"store"' not in requirements
    running.run("pyrelease", job)
    wait_until(lambda: "transfer plugin for s3 URLs" in running.run("pyq", "-why", job).stdout)
    running.run("pyqedit", job, "transfer_input_files", "store/a")
    assert "Plugin" not in running.wait_for_history(job)["Requirements"].text
    assert running.read("copy") == "A"


def test_the_doctor_names_a_plugin_that_cannot_be_used(running):
    wait_until(lambda: "/no/such" in running.run("pystatus", "-af", "TransferPluginProblems").stdout)
    findings = running.run("pymaster", "doctor", status=None).stdout.splitlines()
    (finding,) = (line for line in findings if "cannot use a transfer plugin: /no/such/plugin" in line)
    assert finding.split()[0].lower() == "warning" and "store.py" not in finding


def test_output_destination_takes_all_outputs_and_the_streams_only_on_request(running):
    script = "shell = echo 1 > 'one #'; echo 2 > two; echo out; echo err >&2"
    with web_store() as web:
        destination = f"output_destination = {web.url}/moved/run?key=k"
        finish(running, script, destination, 'transfer_output_remaps = "two = sub/2"', "output = out")
        assert running.read("out") == "out\n"
        assert web.files == {"/run/one #?key=k": b"1\n", "/run/sub/2?key=k": b"2\n"}
        web.files.clear()
        finish(
            running, script, f"output_destination = {web.url}/", f"output = {web.url}", f"error = {web.url}/e"
        )
        assert web.files == {"/one #": b"1\n", "/two": b"2\n", "/_condor_stdout": b"out\n", "/e": b"err\n"}
        code, subcode, _ = hold_of(running, script, f"output_destination = {web.url}/locked", "error = err")
        assert (code, subcode, running.read("err")) == (12, 403, "err\n")
    finish(running, script, f"output_destination = file://{running.work}/results")
    assert sorted(os.listdir(running.work / "results")) == ["one #", "two"]
    assert sorted(os.listdir(running.work)) == ["err", "job.sub", "out", "results", "store"]


def test_a_plugins_failure_holds_the_job_with_its_message_and_without_the_urls_secrets(running):
    inputs = "transfer_input_files = store://x/a, store://ann:secret@x/absent?secret"
    code, subcode, reason = hold_of(running, "shell = true", inputs)
    assert (code, subcode) == (13, 7) and "secret" not in reason
    assert "store.py exited with status 7 (no [such] object: store://x/absent)" in reason
    assert "left no file" in hold_of(running, "shell = true", "transfer_input_files = store://x/lie")[2]
    running.write("silent", "#!/bin/sh\n")
    silent = "transfer_plugins = s3 = silent", "output_destination = s3://bucket"
    assert "reported no success" in hold_of(running, "shell = touch result", *silent)[2]
    remaps = 'transfer_output_remaps = "a = store://x/same; b = store://x/same"'
    assert "would replace it" in hold_of(running, "shell = echo 1 > a; echo 2 > b", remaps)[2]


def test_removing_a_job_ends_its_plugin_with_all_that_it_started(running):
    cluster = submit(running, "shell = true", "transfer_input_files = old://hang/x")
    helper = int(wait_until(lambda: running.read("store/helper")))
    running.run("pyrm", cluster)
    wait_until(lambda: not psutil.pid_exists(helper))


def test_each_job_of_a_large_cluster_requires_the_method_of_its_own_url(running):
    rows = "\n".join(["store/a"] * 3 + ["root://x/a"])
    text = f"transfer_input_files = $(Item)\nqueue from (\n{rows}\n)"
    jobs = Desk(running.work).jobs(text)
    assert ['"root"' in job["Requirements"].text for job in jobs] == [False, False, False, True]


@pytest.mark.optional
def test_htcondors_own_curl_plugin_fetches_sends_and_explains_a_failure(pool):
    if not (plugin := os.environ.get("HTCONDOR_CURL_PLUGIN")):
        pytest.skip("set HTCONDOR_CURL_PLUGIN to the path of HTCondor's curl_plugin")
    pool.start(f"FILETRANSFER_PLUGINS = {plugin}")
    with web_store() as web:
        web.files |= {"/a": b"A", "/b": b"B"}
        dav = web.url.replace("http", "dav")
        inputs = f"transfer_input_files = {dav}/a, {dav}/b"
        finish(pool, "shell = cat a b > 'a b'", inputs, f"output_destination = {dav}/out")
        assert web.files["/out/a b"] == b"AB"
        code, subcode, reason = hold_of(pool, "shell = true", f"{inputs}, {dav}/absent")
        assert (code, subcode) == (13, 1) and "/absent: the plugin" in reason and "404" in reason
