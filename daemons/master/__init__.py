"""The master: starts the other daemons, keeps them alive, and stops them."""
