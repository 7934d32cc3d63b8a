"""Reads the changes that `pyrerun` and the API make to jobs."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.queue import Edit
from pybatchd.common.submit.editing import edits_for


def edit_request(pairs: Sequence[tuple[str, str]]) -> Edit:
    """Each pair is a keyword or an attribute, and its text."""
    changes = {name: value for pair in pairs for name, value in edits_for(pair[0].strip(), pair[1]).items()}
    return Edit(ClassAd(changes), [name.strip().lower() for name, _ in pairs])
