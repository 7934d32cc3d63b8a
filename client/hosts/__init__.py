"""Running the daemons of this host, joining it to a pool, and giving orders to startds."""
