"""`Submit`, a submit description as a mapping, and `SubmitResult`."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from pybatchd.api import bindings
from pybatchd.api.bindings.ads import ClassAd, ExprTree
from pybatchd.api.bindings.errors import HTCondorValueError, Partial, translated
from pybatchd.api.submit_description import describe
from pybatchd.api.values import Raw, macro_name
from pybatchd.common.base.errors import Location
from pybatchd.common.macros import Line, Lines, MacroTable, Reader
from pybatchd.common.submit import Context, SubmitFile, read_submit
from pybatchd.common.submit.submit_file import queue_arguments

ItemData = Iterable[str | Mapping[str, object]]
_WHERE = Location("<Submit>")
# For any other option of a DAG, 1 and 0 turn a flag on and off.
_TAKES_A_NUMBER = re.compile(r"max\w+|priority|dorescuefrom|autorescue|debug|submitmethod|batch.name", re.I)
_SUBMIT_DAG = "import sys; from pybatchd.commands.pysubmit_dag import main; sys.exit(main())"


class _QueueReached(Exception):
    """Stops the reading of a description at its first queue statement."""


class Submit(Partial, MutableMapping[str, str]):
    @translated
    def __init__(
        self, input: str | Mapping[str, object] | None = None, queue: str | None = None, **keywords: object
    ):
        self._macros = MacroTable(os.environ)
        # The text from the first queue statement on, which is parsed when it is submitted.
        self._rest = ""
        if isinstance(input, str):
            self._read(input)
        elif input is not None:
            self.update(input)  # type: ignore[arg-type]
        self.update(keywords)  # type: ignore[arg-type]
        if queue is not None:
            self.setQArgs(queue)

    @classmethod
    def from_dag(cls, filename: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Self:
        """Return the description of the DAG's manager. The options are the flags of pysubmit_dag."""
        words = []
        for name, value in (options or {}).items():
            if _TAKES_A_NUMBER.fullmatch(name) or str(value).lower() not in ("true", "false", "1", "0"):
                words += [f"-{name}", str(value)]
            elif str(value).lower() in ("true", "1"):
                words.append(f"-{name}")
        command = [bindings.interpreter, "-P", "-c", _SUBMIT_DAG, "-no_submit", *words, os.fspath(filename)]
        written = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if written.returncode:
            raise HTCondorValueError(written.stderr.decode(errors="replace").strip())
        with open(f"{os.fspath(filename)}.condor.sub", encoding="utf-8", errors="surrogateescape") as file:
            return cls(file.read())

    def __getitem__(self, key: str) -> str:
        if (definition := self._macros.get(re.sub(r"^\+", "MY.", key))) is None:
            raise KeyError(key)
        return definition.text

    @translated
    def __setitem__(self, key: str, value: object) -> None:
        if key.lower() == "queue":
            raise HTCondorValueError("a queue statement is no key. Give it to setQArgs, or give a count.")
        self._macros.define(macro_name(key), _text(value).strip(), _WHERE)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        kept, self._macros = dict(self), MacroTable(os.environ)
        self.update({name: text for name, text in kept.items() if name.lower() != macro_name(key).lower()})

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in self._macros.definitions())

    def __len__(self) -> int:
        return self._macros.size

    def __str__(self) -> str:
        return "".join(f"{name} = {text}\n" for name, text in self.items()) + self._rest

    def __repr__(self) -> str:
        return f"Submit({self})"

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, str], str | None]]:
        return type(self), (dict(self), self._rest or None)

    @translated
    def expand(self, attr: str) -> str:
        return self._macros.expand(self[attr], _WHERE)

    def getQArgs(self) -> str:
        return queue_arguments(self._rest.partition("\n")[0]) or ""

    def setQArgs(self, args: str) -> None:
        arguments = queue_arguments(args)
        self._rest = f"queue {args if arguments is None else arguments}".rstrip() + "\n"

    def issue_credentials(self) -> None:
        """Return no address to visit, because a pool of ours asks for no credentials."""

    def _read(self, text: str) -> None:
        def stop_at_queue(line: Line, _: Lines) -> bool:
            if queue_arguments(line.text) is None:
                return False
            self._rest = "\n".join(text.split("\n")[line.where.line - 1 :]).strip() + "\n"
            raise _QueueReached

        with contextlib.suppress(_QueueReached):
            Reader(self._macros, statement=stop_at_queue).read(text, _WHERE.path)

    def _parse(self, context: Context, count: int, itemdata: ItemData | None) -> SubmitFile:
        """Parse the description. A count other than 0, and items, replace those of its queue statement."""
        if itemdata is not None:
            rows = (each if isinstance(each, Mapping) else {"Item": each} for each in itemdata)
            items = ({name: Raw(_text(value)) for name, value in row.items()} for row in rows)
            keywords = {name: Raw(text) for name, text in self.items()}
            return describe("", _WHERE.path, keywords, items, count or 1, context)
        rest = self._rest or "queue\n"
        if count:
            rest = re.sub(r"^\w+[ \t]*(\d+|\$\(\w+\))?", f"queue {count} ", rest)
        return read_submit(rest, _WHERE.path, context._replace(definitions=list(self.items())))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return os.fsdecode(value)
    if value is None or isinstance(value, list | tuple | dict | set):
        raise TypeError(f"{value!r:.80} cannot be a value in a Submit. Give a string.")
    return repr(value) if isinstance(value, ClassAd | ExprTree) else str(value)


class SubmitResult(Partial):
    def __init__(self, cluster: int, jobs: int, ad: ClassAd) -> None:
        self._cluster, self._jobs, self._ad = cluster, jobs, ad

    def cluster(self) -> int:
        return self._cluster

    def clusterad(self) -> ClassAd:
        return self._ad

    def first_proc(self) -> int:
        return 0

    def num_procs(self) -> int:
        return self._jobs

    def __int__(self) -> int:
        return self._cluster

    def __str__(self) -> str:
        return f"Submitted {self._jobs} jobs into cluster {self._cluster},0 :\n{self._ad}"
