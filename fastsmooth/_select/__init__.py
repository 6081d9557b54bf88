"""Selection of the smoothing parameter: the criteria, and the search for their minimum."""
