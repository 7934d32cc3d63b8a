"""Files between the shadow and whoever dials it: a starter, or a command that spools or fetches files.

A connection carries one transfer at a time, and is then used again. Each request has its run's ticket. After
a break the caller repeats the transfer from its beginning. In place of any answer the shadow may send
TransferFailed, TransferDamaged or RunUnwanted, which ends the transfer.

Pieces for the shadow go one at a time: each but the last is answered by GoAhead, which may be long in coming.
"""

import attrs

from pybatchd.common.protocol.schema import Message, Role, sent_by

HEARTBEAT_S = 10.0


@attrs.define
class Piece:
    """A folder, or up to a batch's worth of a file. Folders above it that were not sent are implied."""

    # Relative, with `/` between its parts.
    name: str
    mode: int
    data: bytes = b""
    is_folder: bool = False
    # It goes on where the piece before it ended.
    continues: bool = False
    # From a checkpoint, so the job made it and it counts as output.
    is_restored: bool = False
    # On a file's last piece: the SHA-256 of the whole file.
    checksum: bytes = b""
    # In place of the data: a job, spooled over this connection, that has this very input under this name.
    same_as: str = ""


@sent_by(Role.STARTER, Role.SHADOW, Role.CLIENT)
@attrs.define
class Pieces(Message):
    pieces: list[Piece]
    is_last: bool
    # Files of this transfer that could not be read to their end, and must not be kept.
    broken: list[str] = attrs.Factory(list)


@sent_by(Role.STARTER)
@attrs.define
class FetchInputs(Message):
    """Answered by Pieces: the job's inputs, then its checkpoint if it has one."""

    run: str
    ticket: str = attrs.field(repr=False)


@sent_by(Role.STARTER)
@attrs.define
class SendOutputs(Message):
    """Pieces follow. Answered by TransferDone once they are on disk under their final names."""

    run: str
    ticket: str = attrs.field(repr=False)
    # They replace the job's checkpoint in the spool.
    is_checkpoint: bool = False
    # False if the job failed or was stopped. Its standard output then does not replace one of its inputs.
    is_success: bool = True
    # Outputs that a successful job should have left and did not. An old file in their place holds the job.
    absent: list[str] = attrs.Factory(list)


@sent_by(Role.STARTER)
@attrs.define
class StreamOutput(Message):
    """Part of standard output or error, which goes straight to its file. Offset 0 starts the file anew."""

    run: str
    ticket: str = attrs.field(repr=False)
    name: str
    offset: int
    data: bytes
    # The SHA-256 of the data.
    checksum: bytes
    # Sync the file before answering.
    is_last: bool = False


@sent_by(Role.CLIENT)
@attrs.define
class FillSpool(Message):
    """Pieces follow: a spooled job's inputs, named as in its sandbox. Answered by TransferDone."""

    run: str
    ticket: str = attrs.field(repr=False)


@sent_by(Role.CLIENT)
@attrs.define
class FetchSpool(Message):
    """Answered by Pieces: a spooled job's outputs, named as its starter sent them, or else its user log."""

    run: str
    ticket: str = attrs.field(repr=False)
    wants_log: bool = False


@sent_by(Role.SHADOW)
@attrs.define
class GoAhead(Message):
    pass


@sent_by(Role.SHADOW)
@attrs.define
class StillBusy(Message):
    """Comes every HEARTBEAT_S while a request is open, so that a long wait differs from a dead host."""


@sent_by(Role.SHADOW)
@attrs.define
class TransferDamaged(Message):
    """This file did not arrive as it was sent. Nothing was kept, and the transfer is worth another try."""

    name: str


@sent_by(Role.SHADOW)
@attrs.define
class StreamAt(Message):
    """Where the next StreamOutput starts. It steps back if the file has lost some of what was sent."""

    offset: int


@sent_by(Role.SHADOW)
@attrs.define
class TransferDone(Message):
    pass


@sent_by(Role.SHADOW)
@attrs.define
class TransferFailed(Message):
    """Hold the job. Its other outputs were still delivered, unless a disk is full or a limit passed."""

    reason: str
    hold_code: int
    hold_subcode: int


@sent_by(Role.SHADOW)
@attrs.define
class RunUnwanted(Message):
    """The run is not the job's current one, and nothing of it was kept."""
