"""`run_diagnostics`: the checks of a fit's residuals, and their report."""
