# mgcv's REML fits with given knots, and the simulated rows that they are fitted to.
# Run from this directory: Rscript additive.R
library(mgcv)
set.seed(1)
n <- 300
d <- data.frame(
  a = round(runif(n), 4), b = round(rlnorm(n, 0, 0.5), 4), c = round(runif(n), 4),
  g = sample(c("p", "q", "r"), n, TRUE), subject = sample(30, n, TRUE),
  trials = sample(8, n, TRUE), exposure = round(runif(n, 0.5, 3), 2)
)
eta <- with(d, sin(2 * pi * a) + log(b) + 0.4 * (g == "q"))
own <- rnorm(30, 0, 0.7)[d$subject]
d$normal <- round(eta + rnorm(n, 0, 0.4), 4)
d$binary <- rbinom(n, 1, plogis(1.5 * eta))
d$share <- rbinom(n, d$trials, plogis(eta)) / d$trials
d$count <- rpois(n, d$exposure * exp(eta))
d$clumped <- rnbinom(n, mu = exp(1 + eta), size = 2)
d$amount <- signif(rgamma(n, 3, 3 / exp(eta)), 5)
d$repeated <- round(eta + own + rnorm(n, 0, 0.4), 4)
d$repeated_count <- rpois(n, exp(eta + own))
d$surface <- round(with(d, sin(4 * a * c)) + rnorm(n, 0, 0.1), 4)
d$curves <- round(with(d, sin(2 * pi * a) * match(g, c("p", "q", "r")) / 2) + rnorm(n, 0, 0.3), 4)

tight <- list(epsilon = 1e-9, newton = list(conv.tol = 1e-8))
rows <- transform(d, g = factor(g), subject = factor(subject))
fit <- function(y, ..., terms = "s(a, bs = 'cr', k = 12) + s(b, bs = 'cr', k = 8) + s(c, bs = 'cr', k = 6) + g") {
  model <- eval(substitute(gam(as.formula(paste(y, "~", terms)), data = rows, method = "REML", control = tight, ...)))
  d[[paste0(y, "_fit")]] <<- signif(fitted(model), 6)
  d[[paste0(y, "_error")]] <<- signif(predict(model, type = "response", se.fit = TRUE)$se.fit, 3)
}
mixed <- "s(a, bs = 'cr', k = 12) + b + s(subject, bs = 're')"
fit("normal", weights = exposure)
fit("binary", family = binomial)
fit("share", family = binomial, weights = trials)
fit("count", family = poisson, terms = "s(a, bs = 'cr', k = 12) + s(b, bs = 'cr', k = 8) + g + offset(log(exposure))")
fit("clumped", family = nb)
fit("amount", family = Gamma("log"))
fit("repeated", terms = mixed)
fit("repeated_count", family = poisson, terms = "s(a, bs = 'cr', k = 12) + s(b, bs = 'cr', k = 8) + g + s(subject, bs = 're')")
fit("surface", terms = "te(a, c, k = 6)")
fit("curves", terms = "s(a, bs = 'cc', k = 9, by = g) + g", knots = list(a = c(0, 1)))
write.csv(d, "additive.csv", row.names = FALSE, quote = FALSE)
