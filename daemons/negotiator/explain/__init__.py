"""Why jobs stay idle, in words for `pyq` and `pystatus -rejected`. Nothing here affects a match."""
