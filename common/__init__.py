"""The libraries that commands and daemons share. docs/architecture.md lists their layers."""
