"""Making keys and certificates. Code that only uses them imports `tls.py`, which loads faster."""

from __future__ import annotations

import hashlib
import ipaddress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pybatchd.common.pool.security.membership import CertificateHolder
from pybatchd.common.protocol.roles import HostRole

_PEM = serialization.Encoding.PEM
# Certificates are backdated, so that a host whose clock is behind accepts a new one.
_BACKDATING_S = 86400
_AUTHORITY_LIFETIME_S = 50 * 365 * 86400
# A certificate is renewed after this share of its lifetime, so a host may be offline for the remainder.
_RENEWED_AFTER = 1 / 3


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def signing_request(key: str) -> str:
    """Return a certificate signing request: the public key, signed with the private one."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(_private_key(key), hashes.SHA256()).public_bytes(_PEM).decode()


def key_id_of(request: str) -> str:
    """Return the permanent id of the requested key. Raise ValueError if the request is invalid."""
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return hashlib.sha256(_requested_key(request).public_bytes(*form)).hexdigest()[:32]


def new_authority(key: str, now: float) -> str:
    """Return the self-signed certificate of a new pool's certificate authority."""
    private = _private_key(key)
    title = f"pybatchd pool {key_id_of(signing_request(key))[:8]}"
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    builder = (
        _builder(name, name, private.public_key(), now, now + _AUTHORITY_LIFETIME_S)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    return builder.sign(private, hashes.SHA256()).public_bytes(_PEM).decode()


def term_of(certificate: str) -> tuple[float, float]:
    """Return when the certificate was made and when it expires."""
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    return parsed.not_valid_before_utc.timestamp() + _BACKDATING_S, parsed.not_valid_after_utc.timestamp()


class Authority:
    """The pool's certificate authority."""

    def __init__(self, key: str, certificate: str) -> None:
        self._key = _private_key(key)
        self._name = x509.load_pem_x509_certificate(certificate.encode()).subject

    def sign(self, text: str) -> str:
        return self._key.sign(text.encode(), ec.ECDSA(hashes.SHA256())).hex()

    def has_signed(self, text: str, signature: str) -> bool:
        try:
            self._key.public_key().verify(bytes.fromhex(signature), text.encode(), ec.ECDSA(hashes.SHA256()))
        except (InvalidSignature, ValueError):
            return False
        return True

    def certify(
        self, who: CertificateHolder, request: str, now: float, lifetime_s: float, is_renewal: bool = False
    ) -> str:
        """Return the text of a certificate file: a line with its renewal and expiry times, then PEM.

        With `is_renewal`, the request is an earlier certificate of the same key.
        """
        parts = {
            NameOID.GIVEN_NAME: who.name,
            NameOID.ORGANIZATIONAL_UNIT_NAME: who.host_role.value,
            NameOID.SERIAL_NUMBER: who.key_id,
            NameOID.DOMAIN_COMPONENT: who.domain,
            NameOID.USER_ID: who.account,
            NameOID.TITLE: " ".join(who.users),
            NameOID.GENERATION_QUALIFIER: str(who.epoch or ""),
        }
        subject = x509.Name([x509.NameAttribute(kind, text) for kind, text in parts.items() if text])
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if who.host_role is HostRole.CENTRAL or who.host_role.is_submit_host:
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        expires_at = int(now + lifetime_s)
        key = _certified_key(request) if is_renewal else _requested_key(request)
        pem = self._issue(_builder(subject, self._name, key, now, expires_at), uses)
        return f"term {now + lifetime_s * _RENEWED_AFTER:.3f} {expires_at}\n{pem}"

    def certify_site(self, names: list[str], key: str, now: float, lifetime_s: float) -> str:
        """Return a web server's certificate in PEM. It names no member, so no daemon admits its holder."""
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "pybatchd dashboard")])
        builder = _builder(subject, self._name, _private_key(key).public_key(), now, now + lifetime_s)
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_site_name, names)), critical=False)
        return self._issue(builder, [ExtendedKeyUsageOID.SERVER_AUTH])

    def _issue(self, builder: x509.CertificateBuilder, uses: list[x509.ObjectIdentifier]) -> str:
        """Sign a certificate that serves only these uses and can sign no other, and return it in PEM."""
        builder = (
            builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()


def _site_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, now: float, expires_at: float
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - _BACKDATING_S, UTC))
        .not_valid_after(datetime.fromtimestamp(expires_at, UTC))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _private_key(text: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(text.encode(), password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("it is not an elliptic-curve key")
    return key


def _certified_key(certificate: str) -> ec.EllipticCurvePublicKey:
    key = x509.load_pem_x509_certificate(certificate.encode()).public_key()
    assert isinstance(key, ec.EllipticCurvePublicKey), "the pool certifies no other kind"
    return key


def _requested_key(text: str) -> ec.EllipticCurvePublicKey:
    try:
        request = x509.load_pem_x509_csr(text.encode())
        key, is_signed = request.public_key(), request.is_signature_valid
    except (UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise ValueError(str(error)) from None
    if not (is_signed and isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"):
        raise ValueError("it is not signed with a P-256 key")
    return key
