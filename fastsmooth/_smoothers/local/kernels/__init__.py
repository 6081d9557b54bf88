"""The compiled loops of Nadaraya-Watson, local polynomials and LOESS on one predictor.

The fit at an evaluation point z needs kernel-weighted moments of the data, which `unique_x` first
pools by x. `direct` sums the moments term by term, and `pairwise` halves that work for a Gaussian.
`gridding`, `taylor_series` and `sliding_sums` share the sums between nearby points, in linear time.
`solve` turns moments into fitted values, for eight points at once. Start reading at `tasks`.

Throughout, `size` is the number of coefficients of the local polynomial, which is its degree + 1.
"""
