"""The starter's end of the streams to a running job, which `common/protocol/messages/streams.py` describes."""
