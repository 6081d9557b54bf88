# mgcv's tests of smooth terms, for weak effects, and the simulated rows that they are computed from.
# Run from this directory: Rscript significance.R
library(mgcv)
set.seed(2)
n <- 120
d <- data.frame(x = round(runif(n), 3))
p <- c()
for (i in 1:12) {
  family <- if (i <= 8) gaussian() else poisson()
  eta <- 0.05 * ((i - 1) %% 8 + 3) * sin(2 * pi * d$x)
  y <- if (i <= 8) round(rnorm(n, eta), 2) else rpois(n, exp(0.5 + eta))
  model <- gam(y ~ s(x, bs = "cr", k = 10), data = data.frame(x = d$x, y), family = family, method = "REML")
  test <- summary(model)$s.table
  d[[paste0("y", i)]] <- y
  p <- rbind(p, data.frame(column = paste0("y", i), family = family$family, reference_df = signif(test[2], 5), p = signif(test[4], 5)))
}
write.csv(d, "significance_rows.csv", row.names = FALSE, quote = FALSE)
write.csv(p, "significance.csv", row.names = FALSE, quote = FALSE)
