"""Fetches and writes http and https URLs through urllib3. It blocks, so it runs in threads."""

from __future__ import annotations

import base64
import contextlib
import errno
import http.client
import io
import logging
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urljoin, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from urllib3 import exceptions

from pybatchd import __version__
from pybatchd.common.transfer.packing import BATCH_BYTES

MAX_REDIRECTS = 5
_READ_BYTES = 2**16
_MAX_BATCH_S = 0.5
_MAX_RETRY_AFTER_S = 15.0
# These may stand in a URL as they are. With `%` among them, nothing is escaped twice.
_KEPT_IN_URL = "%/:=&?~+!$,;'@()*[]#"

# urllib3 logs whole URLs, whose queries may be secrets.
logging.getLogger("urllib3").setLevel(logging.CRITICAL)


class DownloadError(Exception):
    """A failed download. Its message never quotes the URL, and its subcode is an errno or HTTP status."""

    def __init__(self, cause: str, subcode: int = 0) -> None:
        super().__init__(cause)
        self.subcode = subcode


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Cap the pause that the server asks for, because the job holds a slot while it waits."""
        return min(super().parse_retry_after(retry_after), _MAX_RETRY_AFTER_S)


# `other=0` does not retry failures that would only recur, such as an untrusted certificate.
_RETRIES = _Retry(
    3, other=0, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
)


class Download:
    """One GET request, with its redirects and retries, read in batches."""

    _SUCCESSES: tuple[int, ...] = (200,)
    _REDIRECTS: tuple[int, ...] = (301, 302, 303, 307, 308)

    def __init__(self, url: str, timeout_s: float, authorities: str, proxies: Mapping[str, str]) -> None:
        """`authorities` is a file of certificates to trust besides the system's, or empty.

        `proxies` has the values of `http_proxy`, `no_proxy` and so on, under the keys "http", "no" and so on.
        """
        # The size that the server announced. It is known once the first batch has been read.
        self.size: int | None = None
        # Once the body has begun, urllib3 no longer retries.
        self.has_begun = False
        self._url = url
        self._timeout_s = timeout_s
        self._authorities = authorities
        self._proxies = proxies
        self._socket: socket.socket | None = None
        self._connection: Any = None
        self._is_aborted = False
        self._batches = self._read()

    def next_batch(self) -> bytes:
        """Return the next part of the body, or b"" at its end. Raise DownloadError if it fails."""
        try:
            return next(self._batches, b"")
        except (exceptions.HTTPError, http.client.HTTPException, OSError, ValueError) as error:
            raise _explain(error) from None

    def abort(self) -> None:
        """End the download, even if another thread is blocked reading it."""
        self._is_aborted = True
        for peer in (self._socket, self._connection and self._connection.sock):
            if isinstance(peer, socket.socket):
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(peer, socket.SHUT_RDWR)

    def _read(self) -> Iterator[bytes]:
        # urllib3's own redirects would keep the first URL's proxy, and let https fall back to http.
        first = url = urlsplit(quote(self._url, _KEPT_IN_URL, errors="surrogateescape"))
        for _ in range(MAX_REDIRECTS + 1):
            headers = _credentials(first, "Authorization") if _origin(url) == _origin(first) else {}
            with (
                self._manager(url) as manager,
                contextlib.closing(self._get(manager, url, headers)) as response,
            ):
                if response.status in self._SUCCESSES:
                    yield from self._body(response)
                    return
                url = _redirected(url, response, self._REDIRECTS)
        raise DownloadError(f"it redirects more than {MAX_REDIRECTS} times", errno.ELOOP)

    def _manager(self, url: SplitResult) -> urllib3.PoolManager:
        address = self._proxies.get(url.scheme) or self._proxies.get("all")
        server = f"{url.hostname}:{url.port}" if url.port else url.hostname
        if not address or proxy_bypass_environment(server or "", self._proxies):
            return urllib3.PoolManager(
                ssl_context=_tls_context(self._authorities) if url.scheme == "https" else None
            )
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme not in ("http", "https"):
            raise DownloadError(f"{proxy.scheme[:20]} proxies are not supported", errno.EPROTONOSUPPORT)
        context = _tls_context(self._authorities) if "https" in (url.scheme, proxy.scheme) else None
        return urllib3.ProxyManager(
            _without_credentials(proxy),
            proxy_headers=_credentials(proxy, "Proxy-Authorization"),
            proxy_ssl_context=context,
            ssl_context=context,
        )

    def _get(
        self, manager: urllib3.PoolManager, url: SplitResult, headers: dict[str, str]
    ) -> urllib3.BaseHTTPResponse:
        address = _without_credentials(url)
        pool: Any = manager.connection_from_url(address)
        pool.ConnectionCls = partial(self._make_connection, pool.ConnectionCls)
        return manager.urlopen(
            url=address,
            **self._request({"User-Agent": f"pybatchd/{__version__}", **headers}),
            retries=_RETRIES,
            timeout=self._timeout_s,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )

    def _request(self, headers: dict[str, str]) -> dict[str, Any]:
        return {"method": "GET", "headers": headers}

    def _make_connection(self, kind: Any, **options: Any) -> Any:
        if self._is_aborted:
            raise DownloadError("the job no longer wants it")
        self._connection = connection = kind(**options)
        connection.response_class = self._make_response
        return connection

    def _make_response(self, peer: Any, *arguments: Any, **options: Any) -> _StrictResponse:
        self._socket = peer
        if hasattr(peer, "suppress_ragged_eofs"):
            # Without a length, only TLS's closing alert shows that a body is whole (RFC 9112, section 9.8).
            peer.suppress_ragged_eofs = False
        return _StrictResponse(peer, *arguments, **options)

    def _body(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        self.size, self.has_begun = response.length_remaining, True
        batch, began = bytearray(), time.monotonic()
        for data in response.stream(_READ_BYTES, decode_content=False):
            batch += data
            if len(batch) >= BATCH_BYTES or time.monotonic() - began > _MAX_BATCH_S:
                yield bytes(batch)
                batch, began = bytearray(), time.monotonic()
        yield bytes(batch)


class Upload(Download):
    """One PUT request, with the redirects that keep its method, and its retries."""

    _SUCCESSES = (200, 201, 202, 204)
    _REDIRECTS = (301, 302, 307, 308)

    def send(self, path: str) -> None:
        """Send the file. Raise DownloadError if that fails."""
        try:
            with open(path, "rb") as self._file:
                self.next_batch()
        except OSError as error:
            raise DownloadError(f"its file cannot be read ({error.strerror})", error.errno or 0) from None

    def _request(self, headers: dict[str, str]) -> dict[str, Any]:
        size = self._file.seek(0, io.SEEK_END)
        self._file.seek(0)
        return {"method": "PUT", "headers": {"Content-Length": str(size), **headers}, "body": self._file}

    def _body(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        return iter(())


class _StrictResponse(http.client.HTTPResponse):
    """Corrects two faults of `http.client` that urllib3 inherits."""

    def begin(self) -> None:
        self.fp = _WholeLines(self.fp.detach())
        super().begin()
        # Any number of interim answers, such as 103, may come first (RFC 9110, section 15.2).
        while self.status < http.HTTPStatus.OK:
            self.headers = None  # type: ignore[assignment]
            super().begin()
        self.fp.is_strict = False


class _WholeLines(io.BufferedReader):
    """Rejects headers that are cut off, which `http.client` takes as complete (RFC 9112, section 8)."""

    is_strict = True

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if self.is_strict and not line.endswith(b"\n") and len(line) != size:
            raise http.client.RemoteDisconnected("the connection closed before the end of the headers")
        return line


def _redirected(
    url: SplitResult, response: urllib3.BaseHTTPResponse, followed: tuple[int, ...]
) -> SplitResult:
    location = response.get_redirect_location()
    if not location or response.status not in followed:
        phrase = http.client.responses.get(response.status, "")
        raise DownloadError(f"the server answered {response.status} {phrase}".rstrip(), response.status)
    # Headers are read as Latin-1, which gives back the bytes that the server sent.
    target = urlsplit(urljoin(url.geturl(), quote(location, _KEPT_IN_URL, encoding="latin-1")))
    if target.scheme not in (url.scheme, "https"):
        raise DownloadError(f"a redirect from {url.scheme} to {target.scheme[:20]} is refused", errno.EPERM)
    return target


def _origin(url: SplitResult) -> tuple[str, str | None, int | None]:
    return url.scheme, url.hostname, url.port


def _without_credentials(url: SplitResult) -> str:
    # `quote` has escaped the letters of an international host name, which urllib3 encodes in its own way.
    return url._replace(netloc=unquote(url.netloc.rpartition("@")[2]), fragment="").geturl()


def _credentials(url: SplitResult, header: str) -> dict[str, str]:
    if url.username is None:
        return {}
    secret = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {base64.b64encode(secret).decode('ascii')}"}


def _explain(error: BaseException) -> DownloadError:
    """Find the root cause. urllib3's own messages are not used, because they quote the URL."""
    peer = "the server"
    while True:
        if isinstance(error, exceptions.ProxyError):
            peer = "the proxy"
        wrapped = (getattr(error, "reason", None), *error.args, error.__cause__)
        inner = next((each for each in wrapped if isinstance(each, BaseException)), None)
        if inner is None or not isinstance(error, exceptions.HTTPError):
            break
        error = inner
    match error:
        case ssl.SSLCertVerificationError():
            cause = getattr(error, "verify_message", "it is for another host")
            return DownloadError(f"{peer}'s certificate is not trusted ({cause})")
        case TimeoutError() | exceptions.TimeoutError():
            return DownloadError(f"{peer} did not answer in time", errno.ETIMEDOUT)
        # Python 3.11.2 with OpenSSL 3 raises a plain SSLError for it.
        case ssl.SSLEOFError() | ssl.SSLError(reason="UNEXPECTED_EOF_WHILE_READING"):
            return DownloadError(
                f"{peer} hung up without closing TLS, so its answer may be cut", errno.EPROTO
            )
        case ssl.SSLError():
            return DownloadError(f"TLS failed ({error.reason})")
        case exceptions.IncompleteRead():
            return DownloadError(f"{peer} stopped {error.expected:,} bytes short", errno.EPROTO)
        case ValueError() | http.client.InvalidURL():
            return DownloadError("it, its proxy or the URL that it redirects to is malformed", errno.EINVAL)
        case OSError(strerror=str(cause)):
            return DownloadError(f"the connection to {peer} failed ({cause})", max(error.errno or 0, 0))
        case OSError() if str(error).startswith("Tunnel"):
            return DownloadError(f"the proxy refused it ({str(error)[:80]})", errno.EPROTO)
    return DownloadError(f"{peer}'s answer is not whole HTTP", errno.EPROTO)


@cache
def _tls_context(authorities: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 turns this on, and then refuses an authority made by a plain `openssl req -x509`.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Some versions turn this on, which hides a connection that was cut.
    context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    try:
        if authorities:
            context.load_verify_locations(authorities)
    except OSError:
        raise DownloadError(f"URL_TRANSFER_CA_FILE, {authorities}, has no readable certificate") from None
    return context
