"""How the nodes of a parallel job start and end together.

Each node is a run in an announced bundle of its own, so `runs.py` applies to it. But once its inputs are in
place it waits, and its program starts only on a NodeOrder. The schedd sends that when all nodes are ready.

NodeReady is repeated on every new connection, like RunStarted, and the schedd answers a repeat with the
node's present order. So an order that is lost on the way comes again.
"""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message

_TO_STARTER = [Route(Role.SCHEDD, Role.STARTD, Right.DAEMON), Route(Role.STARTD, Role.STARTER, Right.LOCAL)]
_TO_SCHEDD = [Route(receiver, sender, right) for sender, receiver, right in _TO_STARTER]


class NodeReady(Message, routes=_TO_SCHEDD):
    """The node has its slot and its inputs, and waits for a NodeOrder."""

    run: str
    # The IP addresses of its host and of the submit host, on the route between the two.
    address: str
    schedd_address: str
    # On node 0, a port that the starter keeps free until the program starts.
    port: int = 0


class NodeOrder(Message, routes=_TO_STARTER):
    """Lets a ready node start, and later tells it that the job is over."""

    run: str
    # These are added to the node's ad: MasterAddr, MasterPort and NodeAddresses.
    attributes: ClassAd
    # If set, the program gets its soft signal and is killed after this time. Unlike a stopped run, the node
    # then delivers its outputs and ends as EXITED.
    ends_within_s: float | None = None
