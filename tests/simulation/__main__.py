"""Run whole pools on a virtual clock, under faults, and check every guarantee."""

import argparse
import functools
import gc
import multiprocessing
import re
import sys
import time
from collections import Counter

from simulation.pool import simulate

_TOTALS = ("jobs", "runs", "bundled", "faults", "messages", "seconds")


def parse_seeds(text):
    seeds = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part.strip())
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
        if not span:
            raise argparse.ArgumentTypeError(f'"{part}" is not a seed or a rising range, such as 1-2000')
        seeds.append(span)
    return (seed for span in seeds for seed in span)


def read_options():
    parser = argparse.ArgumentParser(prog="dev.py simulate", description=__doc__)
    parser.add_argument("--seeds", type=parse_seeds, default="1-200", help="as in 7,20-30 (default 1-200)")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="use this many processes")
    parser.add_argument("--quick", action="store_true", help="validate a schedd only after it has committed")
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("--brief", action="store_true", help="print violations without their stories")
    detail.add_argument("--story", action="store_true", help="print the stories of sound seeds too")
    detail.add_argument("--messages", action="store_true", help="print all stories, with every message")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return options


def results_of(options):
    tells_story = options.story or options.messages
    run = functools.partial(
        simulate, tells_story=tells_story, tells_messages=options.messages, is_quick=options.quick
    )
    if options.jobs == 1:
        yield from map(run, options.seeds)
    else:
        with multiprocessing.Pool(options.jobs) as workers:
            yield from workers.imap(run, options.seeds, chunksize=5)


def main():
    options, totals, began, status = read_options(), Counter(), time.monotonic(), 0
    try:
        for result in results_of(options):
            totals.update(result.counts, seeds=1, violations=int(bool(result.violation)))
            if result.story and not options.brief:
                print(f"{result.story}\nseed {result.seed} has the fingerprint {result.fingerprint:08x}")
            if result.violation:
                print(f"seed {result.seed} breaks {result.violation}", flush=True)
                status = 1
    except KeyboardInterrupt:
        status = status or 130
    jobs, runs, bundled, faults, messages, seconds = (f"{totals[name]:,}" for name in _TOTALS)
    print(
        f"{totals['seeds']:,} seeds, {totals['violations']:,} violations: {jobs} jobs, {runs} runs "
        f"({bundled} bundled), {faults} faults, {messages} messages and {seconds} virtual seconds "
        f"in {time.monotonic() - began:.0f} s"
    )
    return status


if __name__ == "__main__":
    # Each seed leaves one large heap of cycles, and the modules never become garbage.
    gc.freeze()
    gc.set_threshold(100_000)
    sys.exit(main())
