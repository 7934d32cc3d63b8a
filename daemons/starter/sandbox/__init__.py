"""A job's folders on the execute host, and the transfer of files into and out of them."""
