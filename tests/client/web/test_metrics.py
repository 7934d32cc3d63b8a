"""The metrics, as Prometheus reads them."""

import json
import re
import socket
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from support.waiting import wait_until
from support.web import Web

MANUAL = Path(__file__).parents[3] / "docs" / "dashboard.md"


def wait_for_metrics(web, expected):
    def are_there():
        metrics = web.metrics()
        return all(metrics.get(tuple(f"pybatchd_{key}".split())) == value for key, value in expected.items())

    wait_until(are_there, f"the metrics {expected}")


def test_the_metrics_count_what_the_pool_did_even_before_pyweb_started(pool):
    pool.start()
    pool.submit("executable = /bin/false\nmax_retries = 1\nqueue")
    pool.submit("executable = /bin/true\nqueue 2")
    pool.wait_for_empty_queue()
    pool.submit("executable = /bin/sleep\narguments = 600\nrequest_cpus = 3\nqueue 2")
    with Web(pool) as web:
        wait_for_metrics(
            web,
            {
                "up": 1,
                "jobs running": 1,
                "jobs idle": 1,
                "cpus claimed": 3,
                "cpus unclaimed": 1,
                "slots claimed": 1,
                "jobs_submitted_total": 5,
                "jobs_started_total": 5,
                "jobs_restarted_total": 1,
                "jobs_completed_total": 3,
                "jobs_failed_total": 1,
                "job_wait_seconds_count": 4,
                "job_wait_seconds_bucket 300.0": 4,
                "job_start_seconds_bucket +Inf": 5,
            },
        )
        wait_until(lambda: web.metrics()["pybatchd_match_seconds_count",] >= 2, "the matches to be counted")
        assert web.metrics()["pybatchd_matches_total",] >= 2

        served = re.findall(r"^# TYPE (\w+)", web.request("/metrics").text, re.MULTILINE)
        assert set(served) == set(re.findall(r"`(pybatchd_\w+)`", MANUAL.read_text(encoding="utf-8")))

        pool.kill("negotiator")
        wait_for_metrics(web, {"daemon_restarts_total negotiator": 1, "daemon_restarts_total schedd": 0})
        [report] = web.wait_for("daemons", lambda daemons: daemons["reports"])["reports"]
        assert report["daemon"] == "negotiator"
        assert "Its error output" in web.get(f"report?name={report['name']}")["text"]


@pytest.mark.slow
def test_a_prometheus_server_with_the_manuals_settings_scrapes_across_a_restart(pool):
    pool.start()
    options = ("-metrics-token-file", pool.work / "metrics.token")
    with Web(pool, *options) as web, socket.create_server(("127.0.0.1", 0)) as spare:
        text = web.request("/metrics").text
        subprocess.run(["promtool", "check", "metrics"], input=text, encoding="utf-8", check=True)
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    [settings] = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    pool.write("prometheus.yml", "global: {scrape_interval: 1s}\n" + settings.replace("9680", str(web.port)))

    def has_scraped():
        try:
            with build_opener(ProxyHandler({})).open(
                f"http://{address}/api/v1/query?query=sum(pybatchd_cpus)"
            ) as answer:
                return [each["value"][1] for each in json.load(answer)["data"]["result"]] == ["4"]
        except OSError:
            return False

    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with Web(pool, *options, "-port", web.port), subprocess.Popen(command, cwd=pool.work) as prometheus:
        try:
            wait_until(has_scraped, "Prometheus to have the pool's cores")
        finally:
            prometheus.terminate()
