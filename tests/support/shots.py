"""A shot whose frames share their assets, rendered on two hosts that have no folder in common."""

import contextlib
import json
import os
import subprocess

from support.hosts import WITHOUT_STARTD
from support.namespaces import wired_hosts


@contextlib.contextmanager
def render_farm(folder, config=""):
    """Yield the submit host. Each of the two execute hosts has four slots."""
    with wired_hosts(folder, ("central", "one", "two")) as (central, *workers):
        central.start(WITHOUT_STARTD)
        for worker in workers:
            worker.configure(f"DEAD_CONNECTION_TIMEOUT = 60\n{config}")
            central.admit(worker)
        yield central


def write_assets(central, megabytes):
    """Put half of them in one file, and half in textures of 1 MB."""
    (central.work / "textures").mkdir()
    (central.work / "scene").write_bytes(os.urandom(megabytes // 2 * 10**6))
    for number in range(megabytes // 2):
        (central.work / f"textures/{number}").write_bytes(os.urandom(10**6))


def limit_rate(host, rate):
    shaping = ["root", "tbf", "rate", rate, "burst", "1mb", "latency", "50ms"]
    subprocess.run(["tc", "-n", host.space, "qdisc", "add", "dev", "eth0", *shaping], check=True)


def bytes_sent(host):
    shown = subprocess.check_output(["ip", "-n", host.space, "-j", "-s", "link", "show", "eth0"])
    return json.loads(shown)[0]["stats64"]["tx"]["bytes"]


def render(central, frames, script, keyword="transfer_input_files"):
    """Return the distinct outputs of the frames, and the bytes that left the submit host."""
    before = bytes_sent(central)
    cluster = central.submit(
        f"shell = {script}\n{keyword} = scene, textures\noutput = frames/$(Process)\n"
        f"should_transfer_files = YES\nlog = shot$(Cluster).log\nqueue {frames}"
    )
    central.run("pywait", f"shot{cluster}.log", timeout_s=900)
    return {central.read(f"frames/{frame}") for frame in range(frames)}, bytes_sent(central) - before
