# mgcv's REML fits of interactions and maps, and the simulated rows that they are fitted to.
# Run from this directory: Rscript interactions.R
library(mgcv)
set.seed(1)
n <- 300
d <- data.frame(
  a = round(runif(n), 4), b = round(rbeta(n, 2, 3), 4), z = round(rnorm(n, 1), 3),
  hour = round(runif(n, 0, 24), 2), f = sample(c("u", "v", "w"), n, TRUE)
)
d$g <- with(d, ifelse(a + rnorm(n, 0, 0.4) > 0.6, "q", "p")) # The groups differ in a.
draw <- function(mean, sd = 0.3) round(mean + rnorm(n, 0, sd), 3)
d$curves <- with(d, draw(sin(5 * a) * (1 + (g == "q")) + (g == "q")))
d$varying <- with(d, draw(z * sin(5 * a)))
d$counts <- with(d, rpois(n, exp(1 + 0.5 * z * sin(5 * a))))
d$slopes <- with(d, draw(a * (1 + 0.3 * (g == "q"))))
d$cells <- with(d, draw((f == "v") * (1 + 0.2 * (g == "q"))))
d$cycle <- with(d, draw(sin(pi * hour / 12 + 2 * a) * (1 + a)))
d$surfaces <- with(d, draw(sin(5 * a * b) * (1 + (g == "q"))))
d$pure <- with(d, draw(sin(5 * a) + b^2 + 2 * sin(4 * a) * cos(5 * b)))
d$terrain <- with(d, draw(2 * exp(-12 * ((a - 0.4)^2 + (b - 0.4)^2)) + a))

rows <- transform(d, f = factor(f), g = factor(g))
fit <- function(y, terms, ...) {
  model <- gam(as.formula(paste(y, "~", terms)), data = rows, method = "REML", ...)
  d[[paste0(y, "_fit")]] <<- signif(fitted(model), 6)
  d[[paste0(y, "_error")]] <<- signif(predict(model, type = "response", se.fit = TRUE)$se.fit, 3)
  invisible(model)
}
curves <- fit("curves", "s(a, bs = 'cr', k = 8, by = g) + g")
d$curves_difference <- signif(coef(curves)[["gq"]], 6)
fit("varying", "s(a, bs = 'cr', k = 8, by = z)")
fit("counts", "s(a, bs = 'cr', k = 8, by = z)", family = poisson)
fit("slopes", "g / a")
fit("cells", "g / f")
fit("cycle", "te(a, hour, bs = c('cr', 'cc'), k = 6)", knots = list(hour = c(0, 24)))
fit("surfaces", "te(a, b, k = 5, by = g) + g")
fit("pure", "s(a, bs = 'cr', k = 8) + s(b, bs = 'cr', k = 8) + ti(a, b, k = 5)")
fit("terrain", "s(a, b, k = 100)")
write.csv(d, "interactions.csv", row.names = FALSE, quote = FALSE)
