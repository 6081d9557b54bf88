# mgcv's REML fits for each family and link and with missing predictors, and their simulated rows.
# Run from this directory: Rscript families.R
library(mgcv)
set.seed(1)
n <- 300
d <- data.frame(a = round(runif(n), 4), b = round(runif(n), 4), w = round(runif(n, 0.5, 2), 2))
signal <- with(d, sin(5 * a) + b)
mu <- 6 * exp(signal / 2)
p <- plogis(signal - 0.8)
d$gaussian <- round(rnorm(n, mu, 3), 3) # Some are negative.
d$student_t <- round(mu + rt(n, 4), 3)
d$binomial <- rbinom(n, 1, 0.1 + 0.7 * p)
d$beta <- signif(rbeta(n, 12 * p, 12 * (1 - p)), 5)
d$poisson <- rpois(n, mu)
d$negative_binomial <- rnbinom(n, mu = mu, size = 5)
d$gamma <- signif(rgamma(n, 8, 8 / mu), 5)
d$tweedie <- signif(rTweedie(mu, p = 1.4, phi = 2), 5)

families <- list(
  gaussian = list(gaussian, c("log", "inverse", "sqrt")),
  student_t = list(function(link) do.call(scat, list(link = link, min.df = 2)), c("identity", "log", "inverse")),
  binomial = list(binomial, c("probit", "cloglog", "log", "identity")),
  beta = list(betar, c("logit", "probit", "cloglog")),
  poisson = list(poisson, c("identity", "sqrt")),
  negative_binomial = list(nb, c("identity", "sqrt")),
  gamma = list(Gamma, c("identity", "inverse", "sqrt")),
  tweedie = list(tw, c("log", "identity", "sqrt", "inverse"))
)
parameters <- NULL
record <- function(key, model) {
  d[[paste0(key, "_fit")]] <<- signif(fitted(model), 5)
  d[[paste0(key, "_error")]] <<- signif(predict(model, type = "response", se.fit = TRUE)$se.fit, 2)
  theta <- if (is.null(model$family$getTheta)) NA else model$family$getTheta(TRUE)
  row <- data.frame(key, first = theta[1], second = theta[2], scale = model$scale)
  parameters <<- rbind(parameters, row)
}
for (name in names(families)) {
  for (link in families[[name]][[2]]) {
    family <- do.call(families[[name]][[1]], list(link = link))
    formula <- as.formula(paste(name, "~ s(a, bs = 'cr', k = 8) + b"))
    start <- rep(mean(d[[name]]), n)
    record(paste(name, link, sep = "_"), gam(formula, family, d, mustart = start, method = "REML"))
  }
}

# The curve is switched off where a is missing, and those rows get a coefficient.
d$incomplete <- ifelse(runif(n) < 0.2, NA, d$a)
rows <- transform(d, observed = 1 - is.na(incomplete), filled = ifelse(is.na(incomplete), 0.5, a))
knots <- list(filled = quantile(unique(d$incomplete), 0:7 / 7, na.rm = TRUE))
formula <- gaussian ~ s(filled, by = observed, bs = "cr", k = 8) + b
record("indicator", gam(formula, data = rows, knots = knots, method = "REML"))

write.csv(d, "families.csv", row.names = FALSE, quote = FALSE)
write.csv(format(parameters, digits = 5, trim = TRUE), "families_parameters.csv", row.names = FALSE, quote = FALSE)
