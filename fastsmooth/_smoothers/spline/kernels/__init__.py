"""The compiled kernels of the smoothing spline. Start with `information_filter` and `sweep`."""
