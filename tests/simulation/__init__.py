"""A whole pool in one thread, on a virtual clock: the product's cores between modelled shells."""
