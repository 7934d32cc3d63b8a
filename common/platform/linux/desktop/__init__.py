"""Finding out when the person at a Linux desktop last used the keyboard or mouse."""
