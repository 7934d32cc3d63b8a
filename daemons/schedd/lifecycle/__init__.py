"""A job's runs: starting them, who executes them, and what is reported about them."""
