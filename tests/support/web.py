"""A running pyweb, asked over real sockets."""

import contextlib
import http.client
import json
import subprocess
from urllib.parse import parse_qs, urlsplit

from prometheus_client.parser import text_string_to_metric_families

from support.pool import SCRIPTS, Pool
from support.waiting import PATIENCE_S, wait_until

# Chromium's flags, which keep it from calling other hosts.
QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""
MARKUP = "<img src=x onerror=alert(1)>"


class Web:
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
        self.port = urlsplit(self.address).port
        [self.token] = parse_qs(urlsplit(self.address).query)["token"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        _, errors = self._process.communicate(timeout=PATIENCE_S)
        assert (self._process.returncode, errors) == (0, "")

    def request(self, path, method="GET", token=None, headers=None):
        """The response, with its body as `text`. An empty token sends none."""
        token = self.token if token is None else token
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_S)) as connection:
            connection.request(method, path, headers=authorization | (headers or {}))
            response = connection.getresponse()
            response.text = response.read().decode(errors="replace")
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
