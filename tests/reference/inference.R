# Likelihoods, tests and coefficients from stats, MASS, mgcv, lme4 and quantreg, and the simulated
# rows that they are computed from. Run from this directory: Rscript inference.R
library(mgcv)
library(lme4)
set.seed(3)
n <- 160
d <- data.frame(
  x = round(runif(n), 3), z = round(rnorm(n), 3), g = sample(c("a", "b", "c"), n, TRUE),
  subject = rep(1:20, 8), w = sample(2:9, n, TRUE)
)
eta <- with(d, 0.5 + x + 0.1 * z + 0.25 * (g == "b"))
d$gaussian <- round(rnorm(n, eta, 1 / sqrt(d$w)), 3)
d$poisson <- rpois(n, exp(eta))
d$successes <- rbinom(n, d$w, plogis(eta - 1))
d$gamma <- round(rgamma(n, 4, 4 / exp(eta)), 3)
d$negative_binomial <- rnbinom(n, 2, mu = exp(eta + 1))
d$curve <- round(rnorm(n, sin(5 * d$x) + 0.3 * d$z, 0.4), 3)
d$clustered <- round(eta + rnorm(20)[d$subject] + rnorm(n, 0, 0.5), 3)

results <- NULL
record <- function(model, quantity, value) {
  results <<- rbind(results, data.frame(model, quantity, value = signif(as.vector(value), 10)))
}
record_fit <- function(name, model, coefficients = coef(model), indices = seq_along(coefficients)[-1]) {
  record(name, "log_likelihood", logLik(model))
  record(name, "aic", AIC(model))
  record(name, "coef", coefficients[indices])
  record(name, "coef_covariance", as.matrix(vcov(model))[indices, indices])
}
models <- list(
  gaussian = lm(gaussian ~ x + z + g, d, weights = w),
  poisson = glm(poisson ~ x + z + g, poisson, d),
  binomial = glm(successes / w ~ x + z + g, binomial, d, weights = w),
  gamma = glm(gamma ~ x + z + g, Gamma("log"), d),
  negative_binomial = MASS::glm.nb(negative_binomial ~ x + z + g, d)
)
for (name in names(models)) record_fit(name, models[[name]])
for (name in c("gaussian", "poisson", "binomial")) {
  table <- anova(update(models[[name]], . ~ x), models[[name]], test = if (name == "gaussian") "F" else "Chisq")
  record(name, "p", table[2, ncol(table)])
}
model <- gam(curve ~ z + s(x, bs = "cr", k = 10), data = d, method = "REML")
record_fit("curve", model, indices = 2)
points <- data.frame(x = c(0.2, 0.7), z = 1)
excluded <- predict(model, points, exclude = "s(x)", se.fit = TRUE)
record("curve", "excluded", c(excluded$fit, excluded$se.fit))
record("curve", "lam", model$sp / model$smooth[[1]]$S.scale)
model <- lmer(clustered ~ x + z + g + (1 | subject), d)
record_fit("clustered", model, fixef(model))
record("clustered", "lam", 1 / getME(model, "theta")^2)
record("quantile", "log_likelihood", logLik(quantreg::rq(gaussian ~ x + z + g, 0.75, d)))
write.csv(d, "inference_rows.csv", row.names = FALSE, quote = FALSE)
write.csv(results, "inference.csv", row.names = FALSE, quote = FALSE)
