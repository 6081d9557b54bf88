"""Users' containers, units and rows, checked and turned into sorted arrays."""
