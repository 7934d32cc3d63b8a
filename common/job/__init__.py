"""Job ids, statuses and attributes, which commands and daemons must all read the same way."""
