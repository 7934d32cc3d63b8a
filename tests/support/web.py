"""A running pyweb or dashboard service, asked over real sockets as a browser would."""

import contextlib
import http.client
import json
import ssl
import subprocess
from urllib.parse import parse_qs, urlsplit

from prometheus_client.parser import text_string_to_metric_families

from support.pool import SCRIPTS, Pool
from support.waiting import PATIENCE_S, wait_until

# Chromium's flags, which keep it from calling other hosts.
QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""
MARKUP = "<img src=x onerror=alert(1)>"
WITH_DASHBOARD = "DAEMON_LIST = $(DAEMON_LIST) DASHBOARD\nDASHBOARD_PORT = 0\n"


class _Client:
    """Asks the server at `site`, with `token`."""

    def request(self, path, method="GET", token=None, headers=None):
        """The response, with its `body`, which is also its `text`. An empty token sends none."""
        token = self.token if token is None else token
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        address = self.site.hostname, self.site.port
        connection = (
            http.client.HTTPSConnection(*address, timeout=PATIENCE_S, context=self._tls)
            if self.site.scheme == "https"
            else http.client.HTTPConnection(*address, timeout=PATIENCE_S)
        )
        with contextlib.closing(connection):
            connection.request(method, path, headers=authorization | (headers or {}))
            response = connection.getresponse()
            response.body = response.read()
        response.text = response.body.decode(errors="replace")
        return response

    def get(self, path, status=200, method="GET"):
        response = self.request(f"/api/{path}", method)
        assert response.status == status, response.text
        return json.loads(response.text)

    def post(self, path, status=200):
        return self.get(path, status, "POST")

    def wait_for(self, path, condition):
        return wait_until(lambda: condition(answer := self.get(path)) and answer, f"{path} to change")

    def metrics(self, token=None):
        """By name and the values of the labels, without those that name the host."""
        response = self.request("/metrics", token=token)
        assert response.status == 200, response.text
        return {
            (
                sample.name,
                *(v for k, v in sample.labels.items() if k not in ("schedd", "negotiator")),
            ): sample.value
            for family in text_string_to_metric_families(response.text)
            for sample in family.samples
        }


class Web(_Client):
    def __init__(self, pool, *options):
        self.pool = pool
        self._process = subprocess.Popen(
            [SCRIPTS / "pyweb", *(() if "-port" in options else ("-port", "0")), *map(str, options)],
            cwd=pool.work,
            env=pool.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self.address = self._process.stdout.readline().strip()
        assert self.address, self._process.communicate()[1]
        self.site = urlsplit(self.address)
        self.port = self.site.port
        [self.token] = parse_qs(self.site.query)["token"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        _, errors = self._process.communicate(timeout=PATIENCE_S)
        assert (self._process.returncode, errors) == (0, "")


class Visitor(_Client):
    """Whoever has a link to the service. `authority` is the certificate that an https link is signed by."""

    def __init__(self, link, authority=None):
        self.site = urlsplit(link.strip())
        [self.token] = parse_qs(self.site.query)["login"]
        self._tls = authority and ssl.create_default_context(cadata=authority)

    def log_in(self):
        self.token = self.post("login")["token"]
        return self


def log_in(host):
    link = host.run("pyweb", "login").stdout
    authority = host.run("pyweb", "certificate").stdout if link.startswith("https") else None
    return Visitor(link, authority).log_in()


@contextlib.contextmanager
def pool_with_web(folder):
    pool = Pool(folder)
    try:
        with Web(pool.start()) as web:
            yield web
    finally:
        assert pool.close() == []


def clear_queue(pool):
    pool.run("pyrm", "-all", status=None)
    pool.wait_for_empty_queue()
