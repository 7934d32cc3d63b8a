"""The addresses at which a replacement for the central host may appear."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.pool.home import Address

_SETTING = "SPARE_CENTRAL_HOSTS"
_MAX_SPARES = 8


def spare_addresses(config: Config, usual_port: int) -> list[Address]:
    words = config.words(_SETTING)
    try:
        if len(words) > _MAX_SPARES:
            raise ValueError(f"it has more than {_MAX_SPARES} addresses")
        return [Address.parse_typed(word, usual_port) for word in words]
    except ValueError as error:
        remedy = "List names or addresses, each with or without a port."
        raise UserError(f"{_SETTING} cannot be used: {error}.", remedy, config.location(_SETTING)) from None
