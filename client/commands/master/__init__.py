"""pymaster's verbs that have flags of their own."""
