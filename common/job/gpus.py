"""Which of a slot's GPUs a job gets."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd, Expr, evaluate

GPUS = "GPUs"
AVAILABLE = "AvailableGPUs"
_SUITS = Expr("evalInEachContext(MY.RequireGPUs, TARGET.AvailableGPUs)")


def choose_gpus(job: ClassAd, slot: ClassAd, count: int) -> list[ClassAd]:
    """Choose `count` of the slot's AvailableGPUs, preferring those that meet the job's RequireGPUs."""
    listed = slot.evaluate(AVAILABLE) if count > 0 else None
    devices = [each for each in listed if isinstance(each, ClassAd)] if isinstance(listed, list) else []
    results = evaluate(_SUITS, job, slot) if devices and "RequireGPUs" in job else None
    if isinstance(results, list):
        ranked = sorted(zip(devices, results, strict=False), key=lambda pair: not _is_true(pair[1]))
        devices = [device for device, _ in ranked]
    return devices[:count]


def count_suitable_gpus(job: ClassAd, slot: ClassAd) -> int:
    """Count the slot's AvailableGPUs that meet the job's RequireGPUs."""
    results = evaluate(_SUITS, job, slot)
    return sum(map(_is_true, results)) if isinstance(results, list) else 0


def cuda_name(device: ClassAd) -> str:
    """Return the name that CUDA and container runtimes use for a GPU: its UUID, or else its index."""
    uuid = device.string("DeviceUuid")
    return f"GPU-{uuid}" if uuid else device.string("Id").removeprefix("CUDA")


def _is_true(result: object) -> bool:
    return isinstance(result, (int, float)) and result != 0
