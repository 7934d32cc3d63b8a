"""Pool folders that are hosts of one pool, on loopback, and playing such a host over TLS."""

import json
import socket

from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import member_context, new_context
from pybatchd.common.pool.security.tokens import read_token
from pybatchd.common.protocol.frames import PROTOCOL_VERSION
from pybatchd.common.protocol.messages.session import Hello
from pybatchd.common.protocol.roles import Role
from pybatchd.hosts.joining import join_pool
from support.peers import PlayedPeer
from support.pool import Pool

WITHOUT_STARTD = "DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD"


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.hosts = []
        self.tokens = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            for path in sorted(host.home.log_folder.glob("*.*")):
                # pytest shows this only for a test that failed.
                lines = path.read_text("utf-8", "replace").splitlines()[-12:]
                print(f"--- {host.folder.name} {path.name}", *lines, sep="\n")
        # A job may run in one host's folder under another's starter, so all stop before any is searched.
        try:
            for host in reversed(self.hosts):
                host.stop_if_running()
        finally:
            leftovers = [process for host in self.hosts for process in host.close()]
        assert leftovers == []

    def host(self, name, config=""):
        host = Pool(self.folder / name)
        host.configure(f"FULL_HOSTNAME = {name}\nNETWORK_INTERFACE = 127.0.0.1\n{config}", name="10-host")
        self.hosts.append(host)
        return host

    def start(self, config=WITHOUT_STARTD):
        self.central = self.host("central").start(config)
        return self

    def invite(self, *options):
        if {"--user", "submit"} & set(options):
            options = (*options, "--may-act-as-me")
        command = self.central.run("pymaster", "invite", *options).stdout.splitlines()[-1].split()
        assert command[:2] == ["pymaster", "join"]
        self.tokens.append(command[2])
        return command[2]

    def join(self, name, *options, config=""):
        host = self.host(name, config)
        host.run("pymaster", "join", self.invite(*options))
        return host

    def certify(self, name, *options):
        """A folder with a key and a certificate, and no daemon."""
        home = Home(self.folder / name)
        join_pool(home, read_token(self.invite(*options)), name)
        return home

    def members(self):
        return {
            each["name"]: each for each in json.loads(self.central.run("pymaster", "hosts", "--json").stdout)
        }

    def tls_address(self, daemon):
        return self.central.home.address(f"{daemon}-tls")


def dial_tls(address, home, role, other_role=Role.COLLECTOR, *, with_key=True, **hello):
    """Greet a daemon as that folder's host. Returns the connection and the daemon's answer."""
    membership = read_membership(home)
    context = (
        member_context(membership, SecurityPaths(home)) if with_key else new_context(membership.authority)
    )
    connection = socket.create_connection(address)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer = PlayedPeer(context.wrap_socket(connection), other_role)
    peer.send(Hello(PROTOCOL_VERSION, role, "", **hello))
    return peer, peer.receive()


def lines(host, *command):
    return host.run(*command).stdout.splitlines()
