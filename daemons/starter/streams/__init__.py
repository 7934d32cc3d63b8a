"""The starter's end of the streams to a running job. See `common/protocol/messages/streams.py`."""
