"""Files between a starter, which dials, and the shadow.

A connection carries one transfer at a time, and is then used again. After a break the starter repeats the
transfer from its beginning. The shadow may answer any request with TransferFailed or RunUnwanted.
"""

import attrs

from pybatchd.common.wire.schema import Message, Role, sent_by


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


@sent_by(Role.STARTER, Role.SHADOW)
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


@sent_by(Role.STARTER)
@attrs.define
class SendOutputs(Message):
    """Pieces follow. Answered by TransferDone once they are on disk under their final names."""

    run: str
    # They replace the job's checkpoint in the spool.
    is_checkpoint: bool = False


@sent_by(Role.STARTER)
@attrs.define
class StreamOutput(Message):
    """Part of standard output or error, which goes straight to its file. Offset 0 starts the file anew."""

    run: str
    name: str
    offset: int
    data: bytes
    # Sync the file before answering.
    is_last: bool = False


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
    """Hold the job. Its other outputs were still delivered."""

    reason: str
    hold_code: int
    hold_subcode: int


@sent_by(Role.SHADOW)
@attrs.define
class RunUnwanted(Message):
    """The run is not the job's current one, and nothing of it was kept."""
