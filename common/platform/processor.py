"""The processor's model and instruction sets, under the names that HTCondor's slots advertise."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping
from functools import cache

_ADVERTISED_FLAGS = "ssse3 sse4_1 sse4_2 avx avx2 avx512f avx512dq avx512_vnni".split()
# The flags that x86_64-v2, v3 and v4 each add to the level below. Linux calls SSE3 pni, and LZCNT abm.
_LEVELS = (
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)
_NUMBERS = {"CpuFamily": "cpu family", "CpuModelNumber": "model", "CpuCacheSize": "cache size"}
# The arguments of IsProcessorFeaturePresent. Windows reports too few features to tell the level.
_WINDOWS_FEATURES = {"ssse3": 36, "sse4_1": 37, "sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41}


@cache
def processor_attributes() -> dict[str, str | int | bool]:
    if sys.platform == "win32":
        from pybatchd.common.platform.windows.api.win32 import function

        is_present = function("kernel32.IsProcessorFeaturePresent", "i:i")
        return {f"has_{flag}": True for flag, feature in _WINDOWS_FEATURES.items() if is_present(feature)}
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as stream:
            # An empty line ends the first processor.
            lines = [line.partition(":") for line in itertools.takewhile(str.strip, stream)]
    except OSError:
        return {}
    return describe_processor({key.strip(): value.strip() for key, _, value in lines})


def describe_processor(cpuinfo: Mapping[str, str]) -> dict[str, str | int | bool]:
    """Turn /proc/cpuinfo into attributes.

    As in HTCondor, a missing instruction set leaves its attribute undefined.
    """
    flags = set(cpuinfo.get("flags", "").split())
    attributes: dict[str, str | int | bool] = {
        f"has_{flag}": True for flag in _ADVERTISED_FLAGS if flag in flags
    }
    # Long mode is what makes it a 64-bit x86.
    if "lm" in flags:
        reached = itertools.takewhile(flags.issuperset, map(str.split, _LEVELS))
        attributes["Microarch"] = f"x86_64-v{1 + len(list(reached))}"
    if model := cpuinfo.get("model name"):
        attributes["CpuModel"] = model
    for name, key in _NUMBERS.items():
        if (number := cpuinfo.get(key, "").partition(" ")[0]).isdecimal():
            attributes[name] = int(number)
    return attributes
