"""The negotiator: matches idle jobs with slots, and shares the pool fairly."""
