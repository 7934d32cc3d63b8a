"""Reads and checks the parameters of a request."""

from __future__ import annotations

from collections.abc import Callable, Collection

from starlette.requests import Request
from starlette.responses import Response

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobId, parse_job_selector
from pybatchd.web.pool_client import Json, PoolClient

Handler = Callable[[PoolClient, Request], Json | Response]


class BadRequestError(UserError):
    """A parameter has no meaning."""


def option(request: Request, name: str) -> str:
    """Return a parameter of the path or of the query, or "" if there is none."""
    return str(request.path_params.get(name) or request.query_params.get(name, ""))


def one_of(word: str, words: Collection[str]) -> str:
    if word not in words:
        raise BadRequestError(f'"{word[:80]}" is not one of: {", ".join(filter(None, words))}.')
    return word


def number(request: Request, name: str, default: int = 0) -> int:
    if not (text := option(request, name)):
        return default
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise BadRequestError(f'"{text[:80]}" is not a whole number.')
    return int(text)


def job_id(text: str) -> JobId:
    selector = parse_job_selector(text)
    if selector is None or selector[1] is None:
        raise BadRequestError(f'"{text[:80]}" is not a job id.', "Write it as in 12.0.")
    return JobId(selector[0], selector[1])
