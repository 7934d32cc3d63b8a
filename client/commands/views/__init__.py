"""What pyq, pyhistory, pywatch_q and pystatus show."""
