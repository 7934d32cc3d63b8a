"""A shot whose frames share their assets, over a link of 1 Gbit/s, beside the same with the cache off."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Row, in_turn, not_installed

from support.shots import limit_rate, render, render_farm, write_assets


def shot(options):
    frames, megabytes, sent = options.scaled(100), 200, {}
    work = f"{frames} frames of 1 s that share {megabytes} MB, on two hosts"
    if os.geteuid() != 0 or not shutil.which("tc"):
        yield not_installed(work, "iproute2 for root")
        return

    def frames_per_second(config):
        with tempfile.TemporaryDirectory() as folder, render_farm(Path(folder), config) as central:
            write_assets(central, megabytes)
            limit_rate(central, "1gbit")
            began = time.perf_counter()
            outputs, sent[config] = render(central, frames, "sleep 1; stat -c %s scene")
            assert outputs == {f"{megabytes // 2 * 10**6}\n"}
            return frames / (time.perf_counter() - began)

    off = "INPUT_CACHE_MB = 0"
    # The reference alone takes three minutes.
    rates = in_turn(lambda: frames_per_second(""), lambda: frames_per_second(off), min(options.rounds, 2))
    moved = f"{sent[''] / 1e9:.2f} GB, against {sent[off] / 1e9:.1f} GB without the cache"
    yield Row(f"{work}: bytes sent", moved, "0.5 GB", sent[""] < 0.5e9)
    times = f"{frames / rates.ours:.0f} against {frames / rates.reference:.0f} s"
    yield Row(f"{work}: time at 1 Gbit/s", f"{rates} times sooner: {times}", "5", rates.median >= 5)
