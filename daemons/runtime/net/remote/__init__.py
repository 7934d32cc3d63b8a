"""TLS connections with other hosts. A pool that has only one host never imports this package."""
