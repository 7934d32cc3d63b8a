"""The version of the messages between daemons. Two daemons can talk only if theirs are equal.

It lies below the protocol package because the record of a daemon's launch also holds it.
"""

PROTOCOL_VERSION = 2
