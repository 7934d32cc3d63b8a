"""Who may ask pyweb, and how it starts."""

import contextlib
import socket
import stat
import subprocess
import sys

import psutil
import pytest

from pybatchd.web.server import MAX_CONNECTIONS
from support.pool import Pool
from support.waiting import PATIENCE_S
from support.web import Web


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """Starts pyweb with no pool running."""
    with Web(Pool(tmp_path_factory.mktemp("web")), "-metrics-token-file", "metrics.token") as web:
        yield web


def test_pyweb_listens_on_loopback_only(web):
    [process] = web.pool.processes()
    listening = [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", web.port)]


@pytest.mark.parametrize("token", ["", "wrong", "caf\xe9"])
@pytest.mark.parametrize("request_line", ["GET /api/daemons", "GET /metrics", "POST /api/jobs/1.0/remove"])
def test_nothing_about_the_pool_is_said_or_done_without_the_token(web, token, request_line):
    method, path = request_line.split()
    assert web.request(path, method, token).status == 401


def test_the_metrics_token_opens_only_the_metrics(web):
    token = web.pool.read("metrics.token").strip()
    metrics = web.metrics(token)
    assert metrics["pybatchd_up",] == metrics["pybatchd_daemon_up", "master"] == 0
    assert web.request("/api/daemons", token=token).status == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "localhost.example.org"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_another_sites_request_is_refused_even_with_the_token(web, headers):
    assert [web.request(path, headers=headers).status for path in ("/", "/api/daemons")] == [403, 403]


def test_a_link_from_elsewhere_and_a_tunnel_on_another_port_both_work(web):
    link = web.request("/", token="", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.status == 200
    assert "default-src 'none'" in link.getheader("Content-Security-Policy")
    tunnel = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert web.request("/api/daemons", headers=tunnel).status == 200


@pytest.mark.parametrize("path", ["pool", "batches", "machines", "shares", "jobs/1.0"])
def test_the_dashboard_says_when_the_pool_is_down(web, path):
    assert "pymaster start" in web.get(path, 503)["remedy"]


def test_a_token_file_is_private_and_outlives_a_restart_however_it_is_saved(pool):
    path = pool.work / "token"
    with Web(pool, "-token-file", path) as first:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        first.get("daemons")
    path.write_bytes(f"{first.token}\r\n".encode("utf-16"))
    with Web(pool, "-token-file", path, "-port", first.port) as second:
        assert second.address == first.address


def test_bad_options_are_refused_with_their_cause(pool):
    pool.write("short", "secret")
    assert "short:1: a token is one word" in pool.run("pyweb", "-token-file", "short", status=1).stderr
    assert "cannot create" in pool.run("pyweb", "-token-file", "no/folder", status=1).stderr
    assert "up to 65535" in pool.run("pyweb", "-port", 65536, status=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in pool.run("pyweb", "-port", taken.getsockname()[1], status=1).stderr


def test_without_the_web_extra_pyweb_says_what_to_install():
    program = (
        "import sys, pybatchd.commands.pyweb as web; sys.modules['starlette'] = None; exit(web.main([]))"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, encoding="utf-8", check=False
    )
    assert result.returncode == 1
    assert "needs starlette" in result.stderr
    assert ".[web]" in result.stderr


def test_with_too_many_connections_only_the_busiest_address_loses_one(web):
    request = b"GET /api/daemons HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with contextlib.ExitStack() as stack:
        other, oldest, *_ = [
            stack.enter_context(socket.create_connection(("127.0.0.1", web.port), PATIENCE_S, (source, 0)))
            for source in ["127.0.0.2", *["127.0.0.1"] * MAX_CONNECTIONS]
        ]
        # Any idle connection ends after some seconds, and the other one would have been the first.
        assert oldest.recv(1) == b""
        other.sendall(request)
        assert other.recv(100).startswith(b"HTTP/1.1 401")


def test_a_client_that_reads_no_answer_neither_stalls_pyweb_nor_keeps_it_from_stopping(pool):
    with socket.socket() as deaf, Web(pool) as web:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
        deaf.connect(("127.0.0.1", web.port))
        deaf.sendall(b"GET /static/parts.css HTTP/1.1\r\nHost: localhost\r\n\r\n" * 99)
        for _ in range(100):
            assert web.request("/").status == 200
