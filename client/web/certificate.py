"""The dashboard service's TLS certificate: the administrator's own, or one that the pool signs."""

from __future__ import annotations

import contextlib
import hashlib
import socket
import ssl
import time
from pathlib import Path

import psutil

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.dashboard_settings import DashboardSettings
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.certificates import Authority, new_authority, new_key, term_of
from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.storage import save_secret

# Browsers refuse a certificate that lasts much longer.
_LIFETIME_S = 365 * 86400
_RENEW_BEFORE_S = 30 * 86400
_CERTIFICATE_BEGINS = "-----BEGIN CERTIFICATE-----"


class ServerCertificate:
    """Keeps an SSL context up to date with the certificate's files."""

    def __init__(self, home: Home, settings: DashboardSettings) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.minimum_version = ssl.TLSVersion.TLSv1_3
        # These stay empty for the administrator's own certificate.
        self.fingerprint = self.authority = ""
        self._home = home
        self._settings = settings
        self.refresh()

    def refresh(self) -> None:
        """Load the certificate, renewing the pool's if that is due. On a UserError, the old one stays."""
        path = self._settings.certificate_file
        key = self._settings.key_file or None
        try:
            path = path or str(self._pools_certificate())
            # A failed load would leave the context with half of a pair, so another context tries first.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(path, key, password="")
        except (OSError, ValueError) as error:
            cause = "they are not a pair in PEM without a password"
            if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
                cause = str(error.strerror)
            raise UserError(
                f"the dashboard cannot use the certificate {path} and its key: {cause}.",
                "Check DASHBOARD_CERTIFICATE_FILE and DASHBOARD_KEY_FILE. The pool's account reads them.",
            ) from None

    def _pools_certificate(self) -> Path:
        """Return the file with the key and the certificate. It is kept, so that browsers ask only once."""
        path, now = self._home.state_folder / "dashboard.pem", time.time()
        authority_key, self.authority = self._signer(now)
        label = f"{self._settings.hostname} {hashlib.sha256(self.authority.encode()).hexdigest()}\n"
        certificate = ""
        with contextlib.suppress(FileNotFoundError, ValueError):
            if (text := path.read_text("ascii")).startswith(label):
                kept = text[text.index(_CERTIFICATE_BEGINS) :]
                certificate = kept if term_of(kept)[1] > now + _RENEW_BEFORE_S else ""
        if not certificate:
            key, signer = new_key(), Authority(authority_key, self.authority)
            certificate = signer.certify_site(self._names(), key, now, _LIFETIME_S)
            save_secret(path, label + key + certificate)
        self.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()
        return path

    def _signer(self, now: float) -> tuple[str, str]:
        """Return the key and the certificate of the pool's authority. A pool of one host gets its own."""
        path = self._home.state_folder / "dashboard-authority.pem"
        # Browsers that trust this one go on working when the pool is opened to other hosts.
        if not path.exists():
            if membership := read_membership(self._home):
                return SecurityPaths(self._home).authority_key.read_text("ascii"), membership.authority
            key = new_key()
            save_secret(path, key + new_authority(key, now))
        key, begins, rest = path.read_text("ascii").partition(_CERTIFICATE_BEGINS)
        return key, begins + rest

    def _names(self) -> list[str]:
        addresses = [
            each.address.partition("%")[0]
            for interface in psutil.net_if_addrs().values()
            for each in interface
            if each.family in (socket.AF_INET, socket.AF_INET6)
        ]
        return list(dict.fromkeys([self._settings.hostname, "localhost", *addresses]))
