"""The tokens that requests must carry."""

from __future__ import annotations

import re
import secrets
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.platform.private_files import replace_durably
from pybatchd.common.textfile import read_text

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,256}")


class Tokens(NamedTuple):
    full: str
    # This token is good only for /metrics.
    metrics: str | None = None


def choose_tokens(full_file: str | None, metrics_file: str | None) -> Tokens:
    full = _new_token() if full_file is None else _kept_in(Path(full_file))
    tokens = Tokens(full, token_in(metrics_file))
    if tokens.metrics == tokens.full:
        raise UserError("the metrics token would open the dashboard too.", "Give each token its own file.")
    return tokens


def token_in(file: str | None) -> str | None:
    return _kept_in(Path(file)) if file else None


def _new_token() -> str:
    return secrets.token_urlsafe(24)


def _kept_in(path: Path) -> str:
    if not path.exists():
        try:
            replace_durably(path, f"{_new_token()}\n".encode("ascii"), is_public=False)
        except OSError as error:
            raise UserError(f'cannot create the token file "{path}": {error.strerror}.') from None
    token = read_text(path, "token file", limit=2**20).strip()
    if not _TOKEN.fullmatch(token):
        raise UserError(
            "a token is one word of 16 to 256 letters, digits and ._~+/=- characters.",
            "Delete the file to get a new token.",
            Location(str(path), 1),
        )
    return token
