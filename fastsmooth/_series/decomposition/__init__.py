"""`decompose_series`: a structural model of a trend and seasons, on the square-root filter."""
