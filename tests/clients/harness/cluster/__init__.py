"""Three nodes on a network of their own, the load on them, and what goes wrong."""
