"""Runs a script with its output appended to a file, for SCRIPT DEBUG.

Usage: capture FILE STREAMS TITLE COMMAND...
"""

import os
import sys

from pybatchd.common.platform.exec_program import become

EXIT_CANNOT_START = 127


def main(path: str, streams: str, title: str, *command: str) -> int:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.write(descriptor, os.fsencode(f"*** {title}: {' '.join(command)}\n"))
    for stream in streams:
        os.dup2(descriptor, int(stream))
    try:
        become(command)
    except (OSError, ValueError) as error:
        os.write(
            descriptor, os.fsencode(f"Cannot start {command[0]}: {getattr(error, 'strerror', error)}.\n")
        )
    return EXIT_CANNOT_START


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
