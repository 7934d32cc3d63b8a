"""The startd: slots, the claims granted on them, and the policy of the machine's owner."""
