"""Only a system pool asks for the ledger here, since no job outlives its starter."""

from pybatchd.common.platform.unsupported import refuse_system_pool

Ledger = refuse_system_pool
