"""Read the columns that the terms use, from memory or from Dask."""
