"""The functions from which terms are built, and the compiled products with their matrix."""
