"""What pyq, pyhistory, pystatus and pyuserprio show."""
