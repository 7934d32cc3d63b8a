"""The machine's GPUs: those that are found, and those that the configuration declares."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pybatchd.common.config import values
from pybatchd.common.config.config import Config

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute
    from pybatchd.common.platform.nvidia import Properties

_SHORT_UUID = 8
_DISCOVERY_TIMEOUT_S = 60


class GpuDiscovery(NamedTuple):
    """The GPUs that NVIDIA's library reports on this host."""

    cards: Sequence[Properties] = ()
    problems: Sequence[str] = ()
    # The value of CUDA_VISIBLE_DEVICES in this process.
    visible: str | None = None
    # While discovery is still running, jobs get no access to any GPU.
    is_pending: bool = False

    def offered(self) -> list[str]:
        """Return the ids of the cards that CUDA_VISIBLE_DEVICES allows."""
        if self.visible is None:
            return [_id_of(card) for card in self.cards]
        ids = []
        for name in self.visible.split(","):
            # As CUDA does, stop at the first that names no card.
            if (card := self.find(name.strip())) is None:
                break
            ids.append(_id_of(card))
        return list(dict.fromkeys(ids))

    def find(self, name: str) -> Properties | None:
        """Find a card by `CUDA0`, by `0`, or by the start of its UUID."""
        for card in self.cards:
            is_its_uuid = name.startswith("GPU-") and f"GPU-{card['DeviceUuid']}".startswith(name)
            if is_its_uuid or name.removeprefix("CUDA") == str(card["DeviceIndex"]):
                return card
        return None


def discover_gpus(visible: str | None) -> GpuDiscovery:
    """Ask NVIDIA's library for the GPUs. This can take seconds, but returns at once without a driver."""
    from pybatchd.common.platform import nvidia

    if nvidia.load_library() is None:
        return GpuDiscovery()
    import json
    import subprocess

    command = [sys.executable, "-I", "-S", nvidia.__file__]
    quiet = subprocess.DEVNULL
    try:
        output = subprocess.check_output(command, stdin=quiet, stderr=quiet, timeout=_DISCOVERY_TIMEOUT_S)
        cards, problems = json.loads(output)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        return GpuDiscovery(problems=[f"NVIDIA's library gave no answer: {error}"])
    return GpuDiscovery(cards, problems, visible)


def layout_needs_discovery(config: Config) -> bool:
    """Whether a slot type asks for GPUs although MACHINE_RESOURCE_GPUs does not list any."""
    types = (config.text(name) or "" for name in config.names() if re.fullmatch(r"SLOT_TYPE_\d+", name))
    return not config.text("MACHINE_RESOURCE_GPUS") and any("gpus" in text.lower() for text in types)


def describe_gpu(config: Config, found: GpuDiscovery, name: str) -> str:
    """Return the text of a GPU's ad. Configured properties win over discovered ones."""
    from pybatchd.common.classad import quote, unparse

    properties: dict[str, Attribute] = dict(found.find(name) or {})
    for setting in ("GPU_PROPERTIES", "GPU_PROPERTIES_" + re.sub(r"\W", "_", name)):
        if text := config.text(setting):
            stated = config.convert(setting, text, _properties)
            replaced = set(map(str.lower, stated))
            kept = {key: each for key, each in properties.items() if key.lower() not in replaced}
            properties = kept | stated
    return f"[{''.join(f'{key} = {unparse(each)}; ' for key, each in properties.items())}Id = {quote(name)}]"


def _properties(text: str) -> dict[str, Attribute]:
    from pybatchd.common.classad import ClassAd, evaluate

    ad = evaluate(values.expression(text))
    if not isinstance(ad, ClassAd):
        raise values.BadValue("is not an ad", "Write one such as [Capability = 8.0; GlobalMemoryMb = 40960].")
    return {name: value for name, value in ad.items() if name.lower() != "id"}


def _id_of(card: Properties) -> str:
    return f"GPU-{str(card['DeviceUuid'])[:_SHORT_UUID]}"
