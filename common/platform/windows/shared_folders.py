"""Cleaning up after a lent account, which only a system pool has."""

from pybatchd.common.platform.unsupported import refuse_system_pool

remove_own_shared_files = refuse_system_pool
