"""The smoothers, and the driver, bands and robust weights that they share."""
