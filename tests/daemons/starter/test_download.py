"""Downloads handle cut-off answers, retries and proxies, against scripted servers on loopback."""

import contextlib
import logging
import socket
import ssl
import subprocess
import threading

import pytest

from pybatchd.common.protocol.messages.runs import RunOutcome
from pybatchd.daemons.starter.sandbox import download
from pybatchd.daemons.starter.sandbox.download import Download, DownloadError

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole"
WITHOUT_LENGTH = b"HTTP/1.1 200 OK\r\n\r\nwhole"


@contextlib.contextmanager
def scripted(*answers, certificate=None, closes_tls=True):
    """Answer each request with the next of `answers`, and then keep repeating the last."""
    requests = []

    def serve_one(peer):
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate / "server.pem", certificate / "server.key")
            peer = context.wrap_socket(peer, server_side=True)
        with peer:
            requests.append(peer.recv(2**16).decode())
            peer.sendall(answers[min(len(requests), len(answers)) - 1])
            if certificate and closes_tls:
                peer.unwrap()

    def serve():
        with contextlib.suppress(OSError):
            while peer := listener.accept()[0]:
                with peer, contextlib.suppress(OSError):
                    serve_one(peer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(download, "_RETRIES", download._RETRIES.new(backoff_factor=0))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A server's certificate from an authority that a plain `openssl req -x509` made, without key usage."""
    folder = tmp_path_factory.mktemp("certificates")
    (folder / "names").write_text("subjectAltName = IP:127.0.0.1\n")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=authority",
        f"req {new_key} -keyout server.key -out server.csr -subj /CN=server",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out server.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def fetch(url, authorities="", **proxies):
    return b"".join(iter(Download(url, 10, str(authorities), proxies).next_batch, b""))


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Ty",
        b"HTTP/1.1 200 OK\r\nServer: x\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nwhole\r\n",
        b"HTTP/1.1 103 Early Hints\r\n\r\n",
    ],
)
def test_an_http_response_that_is_cut_off_fails_the_download(answer):
    with scripted(answer) as (host, _), pytest.raises(DownloadError, match="not whole"):
        fetch(f"http://{host}/x")


def test_interim_answers_before_the_real_one_are_skipped():
    interim = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n"
    with scripted(interim + WHOLE) as (host, requests):
        assert fetch(f"http://{host}/x") == b"whole"
    assert len(requests) == 1


def test_https_without_a_length_counts_only_if_tls_is_closed_properly(certificate):
    authority = certificate / "ca.pem"
    with scripted(WITHOUT_LENGTH, certificate=certificate) as (host, _):
        assert fetch(f"https://{host}/x", authority) == b"whole"
    with scripted(WHOLE, WITHOUT_LENGTH, certificate=certificate, closes_tls=False) as (host, _):
        assert fetch(f"https://{host}/x", authority) == b"whole"
        with pytest.raises(DownloadError, match="without closing TLS"):
            fetch(f"https://{host}/x", authority)


def test_a_plain_authority_is_trusted_under_the_strict_default_of_newer_pythons(certificate, monkeypatch):
    create = ssl.create_default_context

    def create_strict():
        context = create()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    download._tls_context.cache_clear()
    with scripted(WHOLE, certificate=certificate) as (host, _):
        assert fetch(f"https://{host}/x", certificate / "ca.pem") == b"whole"


def test_a_temporary_failure_is_retried_without_logging_the_query(caplog):
    caplog.set_level(logging.DEBUG)
    with scripted(b"", b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n", WHOLE) as (host, requests):
        assert fetch(f"http://{host}/x?secret") == b"whole"
    assert len(requests) == 3 and "secret" not in caplog.text


def test_a_compressed_file_arrives_as_the_server_has_it():
    with scripted(WHOLE.replace(b"OK\r\n", b"OK\r\nContent-Encoding: gzip\r\n")) as (host, _):
        assert fetch(f"http://{host}/x.gz") == b"whole"


def test_a_proxy_gets_its_own_password_and_no_proxy_goes_around_it():
    with scripted(WHOLE) as (proxy, proxied), scripted(WHOLE) as (host, direct):
        assert fetch(f"http://ann:pw@{host}/x?q", http=f"http://bob:pw@{proxy}") == b"whole"
        assert fetch(f"http://{host}/y", http=proxy, no="localhost, 127.0.0.1") == b"whole"
    assert [each.split()[1] for each in proxied + direct] == [f"http://{host}/x?q", "/y"]
    assert "Proxy-Authorization: Basic Ym9iOnB3" in proxied[0]


def test_https_asks_the_proxy_for_a_tunnel_and_reports_a_refusal():
    refusal = b"HTTP/1.1 403 Forbidden\r\n\r\n"
    with scripted(refusal) as (proxy, requests), scripted(WHOLE) as (host, _):
        with pytest.raises(DownloadError, match=r"proxy refused.*403"):
            fetch(f"https://{host}/x?secret", https=proxy)
        assert requests[0].startswith(f"CONNECT {host} ")


def test_a_job_names_its_proxy_and_a_cut_body_is_fetched_again(both, pool):
    cut = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"
    with scripted(cut, WHOLE) as (proxy, requests), scripted(b"") as (host, _):
        job = {"TransferInput": f"http://{host}/x", "Environment": f"http_proxy={proxy} no_proxy="}
        ended = both.run("cp x copy", transfer=True, **job)
    assert (ended.outcome, pool.read("copy"), len(requests)) == (RunOutcome.EXITED, "whole", 2)
