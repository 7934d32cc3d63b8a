"""The modelled shells, each around the product's own core."""
