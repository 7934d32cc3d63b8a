"""The machine's slots: their layout, their claims, their ads, and evaluating expressions on them."""
