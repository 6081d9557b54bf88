"""The rows that would mislead a choice of the smoothing, and the correlation of the noise."""
