"""Who belongs to a pool of many hosts, how they show it, and what each may say."""
