"""The collector: the pool's ads, and the way from the negotiator to the startds."""
