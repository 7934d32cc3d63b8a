"""One round of matching (HTCondor's negotiation cycle), with preemption and reservations."""
