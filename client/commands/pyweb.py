"""Serves the dashboard and Prometheus metrics."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.target import TARGET_FLAGS, target_from

USUAL_PORT = 9680
COMMAND = Command(
    "pyweb",
    "[options]",
    "Serve the pool's dashboard and Prometheus metrics on loopback, until interrupted.",
    "pyweb\npyweb -port 9680 -metrics-token-file metrics.token",
    [
        Flag("port", f"listen on this port; by default {USUAL_PORT}, or a free one if that is taken", "N"),
        Flag("token-file", "keep the token in this file, so that it outlives a restart", "FILE"),
        Flag("metrics-token-file", "keep a second token, for /metrics alone, in this file", "FILE"),
        *TARGET_FLAGS,
    ],
)

_EXTRA_MODULES = ("hypercorn", "starlette", "prometheus_client")


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_serve, argv)


def _serve(arguments: Arguments) -> int:
    arguments.refuse_words()
    port = arguments.integer("port")
    if port is not None and port > 65535:
        raise UserError(f"-port needs a number up to 65535, not {port}.")
    if missing := [name for name in _EXTRA_MODULES if find_spec(name) is None]:
        raise UserError(
            f"the dashboard needs {', '.join(missing)}.",
            'Install the `web` extra: in pybatchd\'s source folder, run `pip install ".[web]"`.',
        )
    from pybatchd.web.server import listen, serve
    from pybatchd.web.tokens import choose_tokens

    target = target_from(arguments)
    tokens = choose_tokens(arguments.value("token-file"), arguments.value("metrics-token-file"))
    serve(target, tokens, listen([USUAL_PORT, 0] if port is None else [port]))
    return 0
