"""Walks the table of keywords: each changes the job, or is refused or warned about by name."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.submit import job_series, rules
from pybatchd.common.submit.keywords import BY_SPELLING, KEYWORDS

# No parallel job can do without machine_count, so test_parallel.py covers that.
WORKING = [each for each in KEYWORDS.values() if not each.instead and each.name != "machine_count"]
UNSUPPORTED = [keyword for keyword in KEYWORDS.values() if keyword.instead]
# Most keywords accept the value 2, as a number, a name, an expression or a boolean.
SAMPLES = {
    "universe": "local",
    "executable": "/bin/sh",
    "environment": "A=1",
    "parallel_start": "first",
    "parallel_shutdown_policy": "WAIT_FOR_ALL",
    "initialdir": "..",
    "transfer_input": "false",
    "transfer_output": "false",
    "transfer_error": "false",
    "transfer_executable": "false",
    "should_transfer_files": "yes",
    "when_to_transfer_output": "on_success",
    "transfer_output_remaps": '"a = b"',
    "transfer_plugins": "s3 = 2",
    "output_destination": "s3://bucket",
    "job_lease_duration": "60",
    "concurrency_limits": "db",
    "notification": "always",
    "notify_user": "ann@example.org",
    "container_target_dir": "/work",
    "docker_network_type": "none",
    "docker_pull_policy": "always",
}


def background(keyword):
    """Return the other lines that a keyword needs in order to have an effect."""
    if keyword.name == "deferral_window":
        return "deferral_time = 5\n"
    if keyword.name.startswith("parallel_"):
        return "universe = parallel\nnode_count = 1\n"
    if keyword.name.startswith(("gpus_", "require_gpus")):
        return "request_gpus = 1\n"
    return "input = 2\noutput = o\nerror = e\n" if keyword.name.startswith(("stream_", "transfer_")) else ""


@pytest.mark.parametrize("keyword", WORKING, ids=lambda keyword: keyword.name)
def test_a_working_keyword_changes_the_job_in_any_spelling_and_draws_no_warning(desk, keyword):
    desk.write("2", "data")
    without = desk.job(background(keyword))
    line = f" = {SAMPLES.get(keyword.name, '2')}\n"
    line += "executable =\n" if keyword.name == "shell" else ""
    job = desk.job(background(keyword) + keyword.name + line)
    assert job != without
    assert desk.warnings == []
    if keyword.name != "executable":
        assert all(desk.job(background(keyword) + name.upper() + line) == job for name in keyword.spellings)


def test_an_unsupported_keyword_is_named_with_what_to_do_instead(desk):
    for keyword in UNSUPPORTED:
        line = f"{keyword.name} = {'false' if keyword.harmless == 'true' else 2}\n"
        if keyword.is_hint:
            desk.job(line)
            [message] = desk.warnings
        else:
            with pytest.raises(UserError) as refusal:
                desk.job(line)
            message = str(refusal.value)
        assert message.startswith("job.sub:1: ")
        assert f"{keyword.name} is not supported" in message
        assert keyword.instead in message


@pytest.mark.parametrize(
    "line", ["machine_count = 1", "use_x509userproxy = No", "want_job_networking = 1", "output_directory ="]
)
def test_an_unsupported_keyword_that_asks_for_nothing_passes_in_silence(desk, line):
    assert desk.job(line) == desk.job("")
    desk.job(line)
    assert desk.warnings == []


def test_no_two_keywords_share_a_spelling():
    assert len(BY_SPELLING) == sum(len(keyword.spellings) for keyword in KEYWORDS.values())


def test_every_working_keyword_says_what_it_means():
    assert [keyword.name for keyword in WORKING if not keyword.meaning] == []


def test_a_rule_that_is_left_out_would_have_looked_only_for_its_listed_keywords(desk, monkeypatch):
    class Given(dict):
        def __contains__(self, keyword):
            asked.add(keyword)
            return False

    def check(job):
        stated, job.given = job.given, Given()
        for rule, keywords in rules._ONLY_WITH.items():
            asked.clear()
            assert rule(job) == {}
            # By itself, +RequestGPUs leaves the rule for GPUs nothing to do.
            assert asked - {"my.requestgpus"} == keywords
        job.given = stated
        return {"IsChecked": True}

    asked = set()
    monkeypatch.setattr(job_series, "rules_for", lambda given: [*rules.rules_for(given), check])

    assert desk.job("")["IsChecked"]
