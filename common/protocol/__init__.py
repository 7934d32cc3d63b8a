"""The protocol between daemons and commands: typed messages in length-prefixed msgpack frames."""
