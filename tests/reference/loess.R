# Stores R's LOESS fits in loess.csv. Run from this directory: Rscript loess.R
set.seed(1)
n <- 90
x <- round(c(runif(n - 10), rexp(10) + 1), 2)
y <- round(sin(5 * x) + rt(n, 2) / 10, 4)
table <- data.frame(x, y, w = round(runif(n, 0.2, 3), 2), z = seq(-0.2, 4, length.out = n))
for (degree in 0:2) for (span in c(0.2, 0.75, 1.5)) for (robust in c(0, 3)) {
  fit <- loess(y ~ x, table, weights = w, span = span, degree = degree, surface = "direct",
               family = if (robust) "symmetric" else "gaussian")
  name <- paste(degree, 100 * span, robust, sep = "_")
  table[[paste0("fitted_", name)]] <- signif(fitted(fit), 12)
  table[[paste0("new_", name)]] <- signif(predict(fit, data.frame(x = table$z)), 12)
}
write.csv(table, "loess.csv", row.names = FALSE, quote = FALSE)
