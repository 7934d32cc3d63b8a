"""TLS in memory, so that a Link keeps its own socket and its `send` stays synchronous."""

from __future__ import annotations

import ssl

from pybatchd.daemons.runtime.net.link import Link

_RECORD_BYTES = 2**14


class TlsCipher:
    def __init__(self, context: ssl.SSLContext, is_server: bool) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self._incoming, self._outgoing, server_side=is_server)

    async def shake_hands(self, link: Link) -> None:
        """Do the handshake and secure the link. On failure, send the TLS alert and raise ssl.SSLError."""
        while True:
            try:
                self.session.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            finally:
                link.send_bytes(self._outgoing.read())
            self._incoming.write(await link.receive_bytes())
        link.secure(self)

    def encrypt(self, data: bytes) -> bytes:
        self.session.write(data)
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        records = []
        try:
            while record := self.session.read(_RECORD_BYTES):
                records.append(record)
        except ssl.SSLWantReadError:
            pass
        else:
            if not records:
                raise ConnectionResetError("closed by the peer")
        return b"".join(records)
