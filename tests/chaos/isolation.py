"""Private namespaces for the whole run: its network, mounts and processes end with it, however it ends."""

import contextlib
import ctypes
import os
import shutil
import subprocess

_TOOL_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
_UNSHARE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# The shell stays as the first process, and reaps the daemons whose parents are gone.
ISOLATED = (*_UNSHARE, "sh", "-c", '"$@"; exit $?', "sh")

_CLONE_NEWNET = 0x40000000
_OWN_NETWORK = "/proc/thread-self/ns/net"
_BRIDGE = "switch"
_libc = ctypes.CDLL(None, use_errno=True)


def why_not_isolated():
    if os.geteuid():
        return "it needs root"
    if missing := [name for name in ("unshare", "ip", "mount") if not shutil.which(name, path=_TOOL_PATH)]:
        return f"it needs {missing[0]}"
    pair = f"ip link add {_BRIDGE} type bridge && ip link add near type veth peer name far"
    trial = subprocess.run([*ISOLATED, "sh", "-c", pair], env={"PATH": _TOOL_PATH}, capture_output=True)
    return "it needs namespaces, bridges and veth pairs" if trial.returncode else ""


def _tool(line, *more):
    name, *words = line.split()
    subprocess.run([shutil.which(name, path=_TOOL_PATH), *words, *more], check=True, capture_output=True)


def _checked(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _returning_to_this_network():
    with open(_OWN_NETWORK, "rb") as here:
        try:
            yield
        finally:
            _checked(_libc.setns(here.fileno(), _CLONE_NEWNET))


@contextlib.contextmanager
def empty_network():
    """Only a loopback of its own, for this thread and the processes that it starts."""
    with _returning_to_this_network():
        _checked(_libc.unshare(_CLONE_NEWNET))
        _tool("ip link set lo up")
        yield


def make_switch():
    _tool(f"ip link add {_BRIDGE} up type bridge")


class Network:
    """One host's own network, with a cable to the switch."""

    def __init__(self, number):
        self.address = f"10.77.0.{number}"
        self._port = f"port{number}"
        with _returning_to_this_network():
            _checked(_libc.unshare(_CLONE_NEWNET))
            self._descriptor = os.open(_OWN_NETWORK, os.O_RDONLY)
        far_end = f"eth0 netns /proc/{os.getpid()}/fd/{self._descriptor}"
        _tool(f"ip link add {self._port} up master {_BRIDGE} type veth peer name {far_end}")
        with self.entered():
            _tool(f"ip address add {self.address}/24 dev eth0")
            _tool("ip link set eth0 up")
            _tool("ip link set lo up")

    @contextlib.contextmanager
    def entered(self):
        """For this thread, and the processes that it starts."""
        with _returning_to_this_network():
            _checked(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    @contextlib.contextmanager
    def cut(self):
        """Packets vanish, and neither end is told."""
        _tool(f"ip link set {self._port} nomaster")
        try:
            yield
        finally:
            _tool(f"ip link set {self._port} master {_BRIDGE}")


class Disk:
    """A tmpfs that shrinks before it is filled, so that filling it takes little memory."""

    _ROOMY_BYTES = 8 * 2**30
    _SLACK_BYTES = 32 * 2**20

    def __init__(self, folder):
        self._folder = folder
        self._filler = folder / "filler"
        folder.mkdir()
        _tool(f"mount -t tmpfs -o size={self._ROOMY_BYTES},mode=700 tmpfs", folder)

    @contextlib.contextmanager
    def full(self):
        """Gives a function that takes whatever has been freed since."""
        self._resize(shutil.disk_usage(self._folder).used + self._SLACK_BYTES)
        try:
            self._top_up()
            yield self._top_up
        finally:
            self._filler.unlink()
            self._resize(self._ROOMY_BYTES)

    def _top_up(self):
        with open(self._filler, "ab", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(2**16))

    def _resize(self, size):
        _tool(f"mount -o remount,size={size}", self._folder)
