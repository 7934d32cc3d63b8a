"""NVIDIA's management library, which comes with the driver. Run as a script, it prints the cards as JSON.

A broken driver can hang or crash its caller, so only that script calls into the library.
"""

from __future__ import annotations

import ctypes
import json
import sys

_LIBRARY = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_TEXT_BYTES = 96
_DRIVER_NOT_LOADED = 9

Properties = dict[str, str | int | float]


class NvmlError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} failed with code {code}")
        self.code = code


def load_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        return None


def _call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    if code := getattr(library, function)(*arguments):
        raise NvmlError(function, code)


def _text(library: ctypes.CDLL, function: str, device: ctypes.c_void_p) -> str:
    buffer = ctypes.create_string_buffer(_TEXT_BYTES)
    _call(library, function, device, buffer, ctypes.c_uint(_TEXT_BYTES))
    return buffer.value.decode("utf-8", "replace")


def _describe(library: ctypes.CDLL, index: int) -> Properties:
    """Return a card's properties, under HTCondor's names.

    A figure that the card cannot report is left out.
    """
    device = ctypes.c_void_p()
    _call(library, "nvmlDeviceGetHandleByIndex_v2", ctypes.c_uint(index), ctypes.byref(device))
    card: Properties = {
        "DeviceUuid": _text(library, "nvmlDeviceGetUUID", device).removeprefix("GPU-"),
        "DeviceName": _text(library, "nvmlDeviceGetName", device),
        "DeviceIndex": index,
    }
    major, minor, cuda = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if not library.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor)):
        card["Capability"] = float(f"{major.value}.{minor.value}")
    total_free_used = (ctypes.c_ulonglong * 3)()
    if not library.nvmlDeviceGetMemoryInfo(device, total_free_used):
        card["GlobalMemoryMb"] = total_free_used[0] >> 20
    if not library.nvmlSystemGetCudaDriverVersion(ctypes.byref(cuda)):
        card["MaxSupportedVersion"] = cuda.value
        card["DriverVersion"] = float(f"{cuda.value // 1000}.{cuda.value % 1000 // 10}")
    return card


def _survey(library: ctypes.CDLL) -> tuple[list[Properties], list[str]]:
    """Return the cards, and what went wrong.

    A card that has failed or is closed to us leaves the others usable.
    """
    cards, problems, count = [], [], ctypes.c_uint()
    try:
        _call(library, "nvmlInit_v2")
        _call(library, "nvmlDeviceGetCount_v2", ctypes.byref(count))
    except NvmlError as error:
        return [], [] if error.code == _DRIVER_NOT_LOADED else [str(error)]
    for index in range(count.value):
        try:
            cards.append(_describe(library, index))
        except NvmlError as error:
            problems.append(f"GPU {index}: {error}")
    library.nvmlShutdown()
    return cards, problems


if __name__ == "__main__" and (_loaded := load_library()):
    json.dump(_survey(_loaded), sys.stdout)
