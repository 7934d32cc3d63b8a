"""How accounts and hosts prove who they are: local proofs, join tokens, certificates and TLS."""
