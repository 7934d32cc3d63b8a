"""The shadow: all that touches the owner's files, which is user logs and file transfer."""
