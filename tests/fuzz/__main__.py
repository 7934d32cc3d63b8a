"""Fuzz the parsers with atheris, and compare generated ClassAd expressions with HTCondor's classad2."""

import argparse
import hashlib
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import samples
from fuzz.targets import TARGETS

TESTS = Path(__file__).resolve().parent.parent
RESULTS = TESTS.parent / "build" / "fuzz"
COMPARISON = "classad2"
_MAX_INPUT_BYTES = 4096
# This limit is for an input that blocks. The limit on CPU time is reached much sooner.
_HANG_SECONDS = 300


def run_worker(name, flags, **options):
    with tempfile.TemporaryDirectory(prefix="pybatchd-fuzz-") as scratch:
        command = [sys.executable, "-m", "fuzz.worker", scratch, name, "--", *flags]
        return subprocess.run(command, cwd=TESTS, check=False, **options).returncode


def fuzz(name, seconds, seed):
    """Fuzz one target. Its corpus is kept, so that the next run continues from it."""
    folder = RESULTS / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for sample in samples.seeds(name):
        (folder / "corpus" / hashlib.sha1(sample).hexdigest()).write_bytes(sample)
    entries = ("".join(f"\\x{byte:02x}" for byte in word) for word in [*samples.words(name), b"\n"])
    (folder / "words").write_text("".join(f'"{entry}"\n' for entry in entries), encoding="ascii")
    flags = [
        *(
            f"-max_total_time={seconds}",
            f"-seed={seed}",
            f"-max_len={_MAX_INPUT_BYTES}",
            "-print_final_stats=1",
        ),
        *(f"-timeout={_HANG_SECONDS}", f"-dict={folder / 'words'}", f"-artifact_prefix={folder}/"),
    ]
    with open(folder / "log", "wb") as log:
        status = run_worker(name, [*flags, folder / "corpus"], stdout=log, stderr=log)
    output = (folder / "log").read_text("utf-8", "replace")
    if status:
        print(output[max(output.find("=== Uncaught"), len(output) - 6000, 0) :])
    inputs = re.findall(r"number_of_executed_units: (\d+)", output) or [0]
    print(f"{name}: {int(inputs[-1]):,} inputs, {'FAILED' if status else 'no finding'}", flush=True)
    return not status


def compare(seconds, seed):
    from fuzz.comparison import compare_for

    return compare_for(seconds, seed)


def main():
    names = [*TARGETS, COMPARISON]
    parser = argparse.ArgumentParser(prog="dev.py fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 2**31))
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one target on one saved input")
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in names]:
        parser.error(f"there is no target {unknown[0]}; choose from {', '.join(names)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if options.replay:
        if len(options.targets) != 1 or options.targets == [COMPARISON]:
            parser.error("--replay needs exactly one parser as its target")
        return run_worker(options.targets[0], [TESTS.parent / options.replay])
    chosen = options.targets or names
    passed = [
        compare(options.seconds, options.seed)
        if name == COMPARISON
        else fuzz(name, options.seconds, options.seed)
        for name in chosen
    ]
    print(f"{len(chosen)} targets, {passed.count(False)} failed, seed {options.seed}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
