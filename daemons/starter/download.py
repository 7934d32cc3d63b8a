"""Fetching an http or https URL, piece by piece. It blocks, so it runs in threads."""

from __future__ import annotations

import base64
import contextlib
import errno
import http.client
import socket
import ssl
import time
from collections.abc import Iterator
from functools import cache
from urllib.parse import SplitResult, quote, unquote_to_bytes, urljoin, urlsplit

from pybatchd import __version__
from pybatchd.common.transfer.packing import BATCH_BYTES

MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_READ_BYTES = 2**16
_LONGEST_BATCH_S = 0.5
# All that may stand in a request's target as it is. With `%` among them, nothing is escaped twice.
_KEPT_IN_TARGET = "%/:=&?~+!$,;'@()*[]"


class DownloadError(Exception):
    """The words name no part of the URL. The subcode is an errno or an HTTP status."""

    def __init__(self, cause: str, subcode: int = 0) -> None:
        super().__init__(cause)
        self.subcode = subcode


class Download:
    def __init__(self, url: str, timeout_s: float, authorities: str) -> None:
        """`authorities` is a file of certificates to trust besides the system's, or empty."""
        # As announced by the server, once the first batch has been read.
        self.size: int | None = None
        self._url = url
        self._timeout_s = timeout_s
        self._authorities = authorities
        self._socket: socket.socket | None = None
        self._batches = self._read()

    def next_batch(self) -> bytes:
        """Empty at the end."""
        try:
            return next(self._batches, b"")
        except ssl.SSLCertVerificationError as error:
            raise DownloadError(f"the server's certificate is not trusted ({error.verify_message})") from None
        except TimeoutError:
            raise DownloadError("the server did not answer in time", errno.ETIMEDOUT) from None
        except ssl.SSLError as error:
            raise DownloadError(f"TLS failed ({error.reason})") from None
        except OSError as error:
            raise DownloadError(error.strerror or "the server hung up", max(error.errno or 0, 0)) from None
        except (ValueError, http.client.InvalidURL):
            raise DownloadError("it, or the URL that it redirects to, is malformed", errno.EINVAL) from None
        except http.client.HTTPException:
            raise DownloadError("the server's answer is not whole HTTP", errno.EPROTO) from None

    def abort(self) -> None:
        """Ends a read that another thread is in."""
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _read(self) -> Iterator[bytes]:
        first = url = urlsplit(self._url)
        for _ in range(MOST_REDIRECTS + 1):
            with contextlib.closing(self._connection(url)) as connection:
                connection.request("GET", _target(url), headers=_headers(url, first))
                self._socket = connection.sock
                with connection.getresponse() as response:
                    if response.status == http.HTTPStatus.OK:
                        yield from self._body(response)
                        return
                    url = _redirected(url, response)
        raise DownloadError(f"it redirects more than {MOST_REDIRECTS} times", errno.ELOOP)

    def _connection(self, url: SplitResult) -> http.client.HTTPConnection:
        if not url.hostname:
            raise ValueError("no host")
        if url.scheme == "http":
            return http.client.HTTPConnection(url.hostname, url.port or 80, self._timeout_s)
        context = _tls_context(self._authorities)
        return http.client.HTTPSConnection(
            url.hostname, url.port or 443, timeout=self._timeout_s, context=context
        )

    def _body(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        self.size = response.length
        batch, began = bytearray(), time.monotonic()
        while data := response.read(_READ_BYTES):
            batch += data
            if len(batch) >= BATCH_BYTES or time.monotonic() - began > _LONGEST_BATCH_S:
                yield bytes(batch)
                batch, began = bytearray(), time.monotonic()
        if response.length:
            raise DownloadError(f"the server stopped {response.length:,} bytes short", errno.EPROTO)
        yield bytes(batch)


def _redirected(url: SplitResult, response: http.client.HTTPResponse) -> SplitResult:
    location = response.getheader("Location")
    if response.status not in _REDIRECTS or not location:
        phrase = http.client.responses.get(response.status, "")
        raise DownloadError(f"the server answered {response.status} {phrase}".rstrip(), response.status)
    # Headers are read as Latin-1, which gives back the bytes that the server sent.
    target = urlsplit(urljoin(url.geturl(), quote(location, _KEPT_IN_TARGET + "#", encoding="latin-1")))
    if target.scheme not in (url.scheme, "https"):
        raise DownloadError(f"a redirect from {url.scheme} to {target.scheme[:20]} is refused", errno.EPERM)
    return target


def _target(url: SplitResult) -> str:
    target = (url.path or "/") + (url.query and f"?{url.query}")
    return quote(target, _KEPT_IN_TARGET, errors="surrogateescape")


def _headers(url: SplitResult, first: SplitResult) -> dict[str, str]:
    headers = {"User-Agent": f"pybatchd/{__version__}", "Connection": "close"}
    is_same_server = (url.scheme, url.hostname, url.port) == (first.scheme, first.hostname, first.port)
    if first.username is not None and is_same_server:
        secret = unquote_to_bytes(f"{first.username}:{first.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(secret).decode('ascii')}"
    return headers


@cache
def _tls_context(authorities: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if authorities:
            context.load_verify_locations(authorities)
    except OSError:
        raise DownloadError(f"URL_TRANSFER_CA_FILE, {authorities}, has no readable certificate") from None
    return context
