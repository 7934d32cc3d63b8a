"""A daemon's connections: accepting, dialling, limiting and relaying them."""
