"""The page at a server's root, from which people start, watch and approve runs."""
