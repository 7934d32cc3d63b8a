"""`pymaster doctor` and its checks."""
