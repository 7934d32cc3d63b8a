"""Inputs from URLs, between a real starter and web servers on loopback."""

import base64
import contextlib
import datetime
import errno
import http.server
import ipaddress
import ssl
import threading
from urllib.parse import unquote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pybatchd.common.protocol.messages.runs import RunOutcome

LARGE = bytes(range(256)) * 12_000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        verb = path.split("/")[1]
        if verb == "redirect":
            self.reply(302, Location=unquote(query))
        elif verb == "circle":
            self.reply(307, Location=self.path)
        elif verb == "who":
            self.reply(200, base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]) + b"|")
        elif verb == "short":
            self.reply(200, b"half", **{"Content-Length": 8})
        elif verb == "silent":
            self.rfile.read(1)
        else:
            bodies = {"/a%20b": b"spaced|", "/large": LARGE, "/empty": b""}
            self.reply(200 if path in bodies else 404, bodies.get(path, b""))

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        headers.setdefault("Content-Length", len(body))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(certificate=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def host():
    with serving() as host:
        yield host


def write_certificate(path, address):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return path


def test_urls_arrive_under_their_last_names_and_do_not_return(both, pool, host):
    local = pool.write("elsewhere/local file", "local|")
    with serving() as other:
        urls = [
            f"http://{host}/a b?token=x/y",
            f"http://{host}/large",
            f"HTTP://{host}/empty",
            f"file://{local}".replace(" ", "%20"),
            f"http://ann:p%40ss@{host}/redirect/near?/who",
            f"http://ann:p%40ss@{host}/redirect/far?http://{other}/who",
        ]
        script = "cat - 'a b' empty 'local file' near far; cp large copy"
        job = {"TransferInput": ",".join(urls), "In": f"http://bob:x@{host}/who?a/b", "Out": "out"}
        assert both.run(script, transfer=True, **job).exit_code == 0
    assert pool.read("out") == "bob:x|spaced|local|ann:p@ss||"
    assert (pool.work / "copy").read_bytes() == LARGE
    assert sorted(path.name for path in pool.work.iterdir()) == ["copy", "elsewhere", "job1.sh", "out"]


def test_each_failure_holds_the_job_and_names_the_url_without_its_secrets(bench, pool, host):
    bench.start_starter("MAX_URL_TRANSFER_MB = 2")
    bench.start_shadow()
    local = pool.write("local", "")
    cases = [
        (
            f"http://ann:secret@{host}/absent?key=secret",
            404,
            f"http://{host}/absent: the server answered 404",
        ),
        (f"http://{host}/circle?secret", errno.ELOOP, "more than 5 times"),
        (f"http://{host}/redirect/x?file://{local}", errno.EPERM, "from http to file"),
        (f"http://{host}/short", errno.EPROTO, "4 bytes short"),
        (f"http://{host}/large", errno.EFBIG, "MAX_URL_TRANSFER_MB"),
        (f"http://{host}/", errno.EINVAL, "file's name"),
        (f"http://{host}/..%2F..", errno.EINVAL, "file's name"),
        ("http://ann:secret@127.0.0.1:port/x", errno.EINVAL, "malformed"),
        (f"ftp://ann:secret@{host}/x", errno.EPROTONOSUPPORT, "no transfer plugin for ftp"),
        (f"file://{pool.work}/absent?secret", errno.ENOENT, "work/absent: No such file"),
        ("file:///dev/zero", errno.EINVAL, "not a plain file"),
    ]
    for url, subcode, words in cases:
        ended = bench.run("true", transfer=True, TransferInput=url)
        assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, 13, subcode), url
        assert words in ended.reason and "secret" not in ended.reason
    over = bench.run("true", transfer=True, TransferInput=f"http://{host}/large", MaxTransferInputMB=1)
    assert over.hold_code == 32
    assert "secret" not in str(pool.log("starter") + pool.log("shadow"))


@pytest.mark.parametrize(
    ("setting", "words"), [("URL_TRANSFER_TIMEOUT = 0.2", "in time"), ("ENABLE_URL_TRANSFERS = false", "off")]
)
def test_a_host_bounds_or_forbids_downloads(bench, host, setting, words):
    bench.start_starter(setting)
    bench.start_shadow()
    ended = bench.run("true", transfer=True, TransferInput=f"http://{host}/silent")
    assert ended.hold_code == 13 and words in ended.reason


def test_https_needs_a_trusted_certificate_for_that_host_and_never_falls_back(bench, pool, host):
    good, unknown = (write_certificate(pool.folder / name, "127.0.0.1") for name in ("good", "unknown"))
    anothers = write_certificate(pool.folder / "anothers", "127.0.0.2")
    (pool.folder / "trusted").write_bytes(good.read_bytes() + anothers.read_bytes())
    bench.start_starter(f"URL_TRANSFER_CA_FILE = {pool.folder / 'trusted'}")
    bench.start_shadow()

    def fetch(certificate, path):
        with serving(certificate) as secure:
            return bench.run("test -s large", transfer=True, TransferInput=f"https://{secure}/{path}")

    assert fetch(good, "large").exit_code == 0
    assert "not trusted" in fetch(unknown, "large").reason
    assert "mismatch" in fetch(anothers, "large").reason
    assert "from https to http" in fetch(good, f"redirect/large?http://{host}/large").reason


def test_a_url_gets_the_job_a_sandbox_on_a_shared_file_system_too(pool, host):
    cluster = pool.start().submit(f"shell = cp large copy\ntransfer_input_files = http://{host}/large\nqueue")
    assert pool.wait_for_history(cluster)["ExitCode"] == 0
    assert (pool.work / "copy").read_bytes() == LARGE
