"""From an idle job to a claim: groups, the demand that the negotiator sees, and each claim's next job."""
