"""Real data sets, with mgcv's held-out error on each."""
