"""Playing a daemon's part over a real socket, to test one daemon on its own."""

import socket

from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.home import LOOPBACK, Address
from pybatchd.common.pool.security.local_auth import AccountProof, take_proof
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, FrameReader
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.common.protocol.schema import decode, encode
from support.waiting import PATIENCE_S


class PlayedPeer:
    def __init__(self, connection, other_role):
        connection.settimeout(PATIENCE_S)
        self.socket = connection
        self.other_role = other_role
        self._reader = FrameReader()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *messages):
        self.socket.sendall(b"".join(map(encode, messages)))

    def receive(self):
        """The next message, or None once the connection is closed."""
        while (frame := self._reader.next_frame()) is None:
            try:
                data = self.socket.recv(2**18)
            except ConnectionResetError:
                return None
            if not data:
                return None
            self._reader.feed(data)
        return decode(*frame)

    def expect(self, kind, condition=lambda message: True):
        """Skip to the next message of that kind that meets the condition."""
        while (message := self.receive()) is not None:
            if isinstance(message, kind) and condition(message):
                return message
        raise AssertionError(f"the connection closed before a {kind.__name__} came")


def dial_as(role, home, daemon_role, name="played"):
    """Call a running daemon, in the given role."""
    peer = PlayedPeer(socket.create_connection(home.address(daemon_role)), daemon_role)
    with AccountProof(home, peer.socket) as proof:
        peer.send(Hello(PROTOCOL_VERSION, role, proof.nonce, name))
        peer.expect(Welcome)
    return peer


class PlayedDaemon:
    """Listens in a role. With `publish`, the pool's real daemons find it by that role's name."""

    def __init__(self, role, home, name="played", publish=True):
        self._role, self._home, self._name = role, home, name
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.settimeout(PATIENCE_S)
        self.address = Address(*self._listener.getsockname())
        if publish:
            home.create()
            home.publish_address(role, self.address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.close()

    def accept(self):
        peer = PlayedPeer(self._listener.accept()[0], self._role)
        hello = peer.expect(Hello)
        assert take_proof(self._home, peer.socket, hello.proof) == account_name()
        peer.other_role = hello.role
        peer.send(Welcome(self._role, self._name))
        return peer
