"""The rows of a fit, in memory or in partitions, and the histograms of their columns."""
