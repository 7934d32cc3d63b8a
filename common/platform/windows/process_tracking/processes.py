"""The host's memory."""

import psutil


def host_available_kib() -> int:
    return int(psutil.virtual_memory().available) >> 10
