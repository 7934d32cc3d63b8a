"""Which of a slot's GPUs a job gets."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd, Expr, evaluate

GPUS = "GPUs"
AVAILABLE = "AvailableGPUs"
_SUITS = Expr("evalInEachContext(MY.RequireGPUs, TARGET.AvailableGPUs)")


def choose_gpus(job: ClassAd, slot: ClassAd, count: int) -> list[ClassAd]:
    """That many of the slot's AvailableGPUs, those that meet the job's RequireGPUs first."""
    listed = slot.evaluate(AVAILABLE) if count > 0 else None
    devices = [each for each in listed if isinstance(each, ClassAd)] if isinstance(listed, list) else []
    verdicts = evaluate(_SUITS, job, slot) if devices and "RequireGPUs" in job else None
    if isinstance(verdicts, list):
        ranked = sorted(zip(devices, verdicts, strict=False), key=lambda pair: not _is_yes(pair[1]))
        devices = [device for device, _ in ranked]
    return devices[:count]


def count_suitable_gpus(job: ClassAd, slot: ClassAd) -> int:
    """How many of the slot's AvailableGPUs meet the job's RequireGPUs."""
    verdicts = evaluate(_SUITS, job, slot)
    return sum(map(_is_yes, verdicts)) if isinstance(verdicts, list) else 0


def cuda_name(device: ClassAd) -> str:
    """What CUDA and the container runtimes call it: its UUID, or else its index."""
    uuid = device.string("DeviceUuid")
    return f"GPU-{uuid}" if uuid else device.string("Id").removeprefix("CUDA")


def _is_yes(verdict: object) -> bool:
    return isinstance(verdict, (int, float)) and verdict != 0
