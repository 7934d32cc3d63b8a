"""Admits the bundles that schedds send, and follows them until their results are delivered."""
