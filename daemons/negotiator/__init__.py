"""The negotiator: matches idle jobs with slots, and shares the pool fairly. `core.py` explains how."""
