"""A large input between two hosts, which talk TLS over loopback, beside a bare TLS copy."""

import multiprocessing
import os
import socket
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.measuring import Row, in_turn, seconds

from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import member_context
from support.hosts import WITHOUT_STARTD, Lab

_CHUNK_BYTES = 2**20


def _context(home, **options):
    return member_context(read_membership(home), SecurityPaths(home), **options)


def _serve_file(listener, home, path):
    raw, _ = listener.accept()
    with _context(home, is_server=True).wrap_socket(raw, server_side=True) as peer, open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            peer.sendall(chunk)


def _plain_copy(sender, receiver, source):
    target = receiver.work / "copy"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("fork").Process(
            target=_serve_file, args=(listener, sender.home, source)
        )
        server.start()

        def receive():
            raw = socket.create_connection(listener.getsockname())
            with _context(receiver.home).wrap_socket(raw) as peer, open(target, "wb", _CHUNK_BYTES) as file:
                while chunk := peer.recv(_CHUNK_BYTES):
                    file.write(chunk)

        took = seconds(receive)
        server.join()
    assert target.stat().st_size == source.stat().st_size
    target.unlink()
    return took


def large_input(options):
    megabytes = options.scaled(1000)
    # A lab prints its hosts' logs at the end.
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None), Lab(Path(folder)) as lab:
        central, worker = lab.start(WITHOUT_STARTD).central, lab.join("worker")
        source, block = central.work / "large", os.urandom(10**6)
        with open(source, "wb") as file:
            file.writelines([block] * megabytes)
        central.write(
            "job.sub",
            "executable = /usr/bin/stat\ntransfer_executable = false\narguments = -c %s large\n"
            "output = size\nshould_transfer_files = YES\ntransfer_input_files = large\nlog = job.log\nqueue",
        )

        def ours():
            # New contents keep the host's input cache from serving the later rounds.
            with open(source, "r+b") as file:
                file.write(os.urandom(16))
            took = seconds(lambda: (central.run("pysubmit", "job.sub"), central.run("pywait", "job.log")))
            assert int(central.read("size")) == source.stat().st_size
            (central.work / "size").unlink()
            return megabytes / took

        rates = in_turn(ours, lambda: megabytes / _plain_copy(central, worker, source), options.rounds)
    result = f"{rates} times a plain TLS copy's rate: {rates.ours:.0f} against {rates.reference:.0f} MB/s"
    yield Row(f"An input of {megabytes:,} MB between two hosts", result, "0.5", rates.median >= 0.5)
