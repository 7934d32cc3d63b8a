"""File transfer between the shadow and its caller: a starter, or a command that spools or fetches files.

A connection carries one transfer at a time, and is then reused. Each request has its run's ticket. After
a break, the caller repeats the transfer from its beginning. In place of any answer, the shadow may send
TransferFailed, TransferDamaged or RunUnwanted, which ends the transfer.

The caller sends one Pieces at a time. The shadow answers each but the last with GoAhead, possibly much later.
"""

from enum import StrEnum

from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message

_FROM_STARTER = [Route(Role.STARTER, Role.SHADOW, Right.TICKET)]
_FROM_CLIENT = [Route(Role.CLIENT, Role.SHADOW, Right.TICKET)]
_FROM_SHADOW = [Route(Role.SHADOW, Role.STARTER, Right.DAEMON), Route(Role.SHADOW, Role.CLIENT, Right.DAEMON)]


HEARTBEAT_S = 10.0


class Piece(Record):
    """A folder, a file, or part of a large file. Its parent folders are implied if they were not sent."""

    # Relative, with `/` between its parts.
    name: str
    mode: int
    data: bytes = b""
    is_folder: bool = False
    # If true, this piece continues the file of the piece before it.
    continues: bool = False
    # If true, the file comes from a checkpoint, so the job made it and it counts as output.
    is_restored: bool = False
    # On a file's last piece: the SHA-256 of the whole file.
    checksum: bytes = b""
    # Sent in place of the data: a job, spooled over this connection, whose input of this name is the same.
    same_as: str = ""
    # Sent in place of the data: the size of an input that the starter may have. Its checksum may be empty.
    offered_bytes: int = 0
    # If true, the offered file is in `transfer_common_input`, so jobs may share one copy of it.
    is_common: bool = False


class Pieces(Message, routes=_FROM_STARTER + _FROM_CLIENT + _FROM_SHADOW):
    """One batch of a transfer."""

    pieces: list[Piece]
    is_last: bool
    # Files of this transfer that could not be read to their end, and must not be kept.
    broken: list[str] = new(list)


class InputForm(StrEnum):
    """How the shadow sends the inputs that are large or common."""

    DATA = "data"
    # An offer has a checksum only if the shadow knows it already.
    OFFERS = "offers"
    HASHED_OFFERS = "hashed offers"


class FetchInputs(Message, routes=_FROM_STARTER):
    """Answered by Pieces: the job's inputs, then its checkpoint if it has one."""

    run: str
    ticket: str
    form: InputForm = InputForm.DATA
    # If there are any, only the input files with these names are sent.
    names: list[str] = new(list)


class SendOutputs(Message, routes=_FROM_STARTER):
    """Pieces follow. Answered by TransferDone once they are on disk under their final names."""

    run: str
    ticket: str
    # If true, the files replace the job's checkpoint in the spool.
    is_checkpoint: bool = False
    # False if the job failed or was stopped. Its standard output then does not replace one of its inputs.
    is_success: bool = True
    # Outputs that a successful job should have left and did not. An old file in their place holds the job.
    absent: list[str] = new(list)


class FetchBundleInputs(Message, routes=_FROM_STARTER):
    """Asks for the inputs of all runs of a bundle at once. Answered by BundleInputs."""

    # The bundle's name.
    run: str
    ticket: str


class SharedInput(Record):
    """One entry of a list of inputs, read once for all runs of the bundle that name it."""

    pieces: list[Piece]
    # The last parts of its paths on the submit host. An output with such a name may change this input.
    names: list[str]


class BundleInputs(Message, routes=_FROM_SHADOW):
    inputs: list[SharedInput]
    # Each run's indexes into `inputs`. A run is left out if its inputs are large or faulty: see FetchInputs.
    runs: dict[str, list[int]]


class RunOutputs(Record):
    """All outputs of one run, which fit one small batch. SendOutputs explains the other fields."""

    run: str
    pieces: list[Piece]
    is_success: bool = True
    absent: list[str] = new(list)


class SendBundleOutputs(Message, routes=_FROM_STARTER):
    """Carries several runs' outputs. Answered by BundleDelivered once they are on disk under their names."""

    # The bundle's name.
    run: str
    ticket: str
    outputs: list[RunOutputs]


class FailedDelivery(Record):
    """What TransferFailed says, for one run of a bundle."""

    run: str
    reason: str
    hold_code: int
    hold_subcode: int


class BundleDelivered(Message, routes=_FROM_SHADOW):
    """The outputs of all runs but these were delivered."""

    failed: list[FailedDelivery]
    # The runs that are not their jobs' current ones. Nothing of them was kept.
    unwanted: list[str]


class StreamOutput(Message, routes=_FROM_STARTER):
    """Part of standard output or error, which goes straight to its file. Offset 0 starts the file anew."""

    run: str
    ticket: str
    name: str
    offset: int
    data: bytes
    # The SHA-256 of the data.
    checksum: bytes
    # Sync the file before answering.
    is_last: bool = False


class FillSpool(Message, routes=_FROM_CLIENT):
    """Pieces follow: a spooled job's inputs, named as in its sandbox. Answered by TransferDone."""

    run: str
    ticket: str


class FetchSpool(Message, routes=_FROM_CLIENT):
    """Answered by Pieces: a spooled job's outputs, named as its starter sent them, or else its user log."""

    run: str
    ticket: str
    wants_log: bool = False


class GoAhead(Message, routes=_FROM_SHADOW):
    """The shadow is ready for the next Pieces."""


class StillBusy(Message, routes=_FROM_SHADOW):
    """Sent every HEARTBEAT_S while a request is open, so that the caller can tell a wait from a dead host."""


class TransferDamaged(Message, routes=_FROM_SHADOW):
    """This file did not arrive as it was sent. Nothing was kept, and the transfer is worth another try."""

    name: str


class StreamAt(Message, routes=_FROM_SHADOW):
    """Says where the next StreamOutput starts. The offset steps back if the file has lost data."""

    offset: int


class TransferDone(Message, routes=_FROM_SHADOW):
    pass


class TransferFailed(Message, routes=_FROM_SHADOW):
    """The job must be held. Its other outputs were delivered, unless a disk or a limit was full."""

    reason: str
    hold_code: int
    hold_subcode: int


class RunUnwanted(Message, routes=_FROM_SHADOW):
    """The run is not the job's current one, and nothing of it was kept."""
