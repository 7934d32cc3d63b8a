"""How daemons and commands talk: length-prefixed msgpack over TCP."""
