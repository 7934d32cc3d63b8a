"""What pyq, pyhistory, pywatch_q, pystatus and pyuserprio show."""
