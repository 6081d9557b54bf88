"""The loops that only `fastsmooth.r` needs: binning, convolutions, block quartics and B-splines."""
