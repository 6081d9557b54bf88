"""`smooth`, which fits many curves from any container, and `compare`, which fits every method."""
