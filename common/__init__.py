"""The languages, the wire and the platform: what commands and daemons share."""
