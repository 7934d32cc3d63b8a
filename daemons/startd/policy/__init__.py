"""Decides when a job is suspended, retired or evicted, and when the machine drains or rests."""
