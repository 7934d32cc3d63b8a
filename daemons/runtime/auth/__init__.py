"""Deciding who a peer is and what it may do. Nothing here touches a connection."""
