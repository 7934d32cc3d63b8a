"""Confining another account's starter, which only a system pool has."""

from collections.abc import Callable

from pybatchd.common.platform.unsupported import refuse_system_pool

cgroups_for: Callable[..., list[str]] = refuse_system_pool
delegate = empty_cgroups = kill_all_of = refuse_system_pool
