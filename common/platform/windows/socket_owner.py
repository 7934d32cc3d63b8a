"""Asking whose socket is calling, which only a system pool does."""

from collections.abc import Callable

from pybatchd.common.platform.unsupported import refuse_system_pool

peer_uid: Callable[..., int | None] = refuse_system_pool
