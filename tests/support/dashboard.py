"""The dashboard service, asked over real sockets as a browser would."""

import contextlib
import http.client
import json
import ssl
from urllib.parse import parse_qs, urlsplit

from support.waiting import PATIENCE_S, wait_until

WITH_DASHBOARD = "DAEMON_LIST = $(DAEMON_LIST) DASHBOARD\nDASHBOARD_PORT = 0\n"


class Visitor:
    """Whoever has a link. `authority` is the certificate that an https link must be signed by."""

    def __init__(self, link, authority=None):
        self.site = urlsplit(link.strip())
        self.token = parse_qs(self.site.query)["login"][0]
        self._tls = authority and ssl.create_default_context(cadata=authority)

    def log_in(self):
        self.token = self.post("login")["token"]
        return self

    def request(self, path, method="GET", headers=None, host=None):
        address = host or self.site.hostname, self.site.port
        connection = (
            http.client.HTTPSConnection(*address, timeout=PATIENCE_S, context=self._tls)
            if self.site.scheme == "https"
            else http.client.HTTPConnection(*address, timeout=PATIENCE_S)
        )
        with contextlib.closing(connection):
            connection.request(
                method, path, headers={"Authorization": f"Bearer {self.token}", **(headers or {})}
            )
            response = connection.getresponse()
            response.body = response.read()
        return response

    def get(self, path, status=200, method="GET"):
        response = self.request(f"/api/{path}", method)
        assert response.status == status, response.body
        return json.loads(response.body)

    def post(self, path, status=200):
        return self.get(path, status, "POST")

    def wait_for(self, path, condition):
        return wait_until(lambda: condition(answer := self.get(path)) and answer, f"{path} to change")


def log_in(host, *options):
    link = host.run("pyweb", "login", *options).stdout
    authority = host.run("pyweb", "certificate").stdout if link.startswith("https") else None
    return Visitor(link, authority).log_in()
