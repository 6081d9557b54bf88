"""Estimate an additive model: PIRLS, REML, the size of the basis, and the noise."""
