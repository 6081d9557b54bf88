# lme4's and mgcv's fits of random slopes and curves, and the simulated rows that they are fitted to.
# Run from this directory: Rscript random.R
library(lme4)
library(mgcv)
set.seed(1)
subject <- rep(1:40, c(1, 1, 2, sample(4:14, 37, TRUE)))
n <- length(subject)
d <- data.frame(
  subject, item = sample(12, n, TRUE), school = (subject - 1) %/% 4,
  x = round(runif(n, 0, 10), 3), z = round(rnorm(n), 3), w = round(runif(n, 0.5, 2), 2)
)
draw_lines <- function(group, x, sds, correlation) {
  first <- rnorm(max(group) + 1)
  second <- correlation * first + sqrt(1 - correlation^2) * rnorm(length(first))
  sds[1] * first[group + 1] + sds[2] * second[group + 1] * x
}
lines <- with(d, draw_lines(subject, x, c(2, 0.4), -0.4))
d$slopes <- round(1 + 0.5 * d$x + lines + rnorm(n), 3)
d$weighted <- round(1 + 0.5 * d$x + lines + rnorm(n) / sqrt(d$w), 3)
d$crossed <- round(d$slopes + with(d, draw_lines(item, z, c(1, 1), 0.5)), 3)
d$nested <- round(d$slopes + with(d, draw_lines(school, x, c(3, 0.6), 0.3)), 3)
d$singular <- round(0.5 * d$x + with(d, draw_lines(subject, x, c(1, 0.1), 1)) + rnorm(n), 3)
d$counts <- rpois(n, exp(1.5 + 0.1 * d$x + lines / 4))
waves <- with(d, rnorm(40)[subject] * sin(x / 2) + 0.5 * rnorm(40)[subject] * cos(x))
d$curves_truth <- round(3 * sin(d$x / 2) + lines / 2 + waves, 3)
d$curves <- round(d$curves_truth + rnorm(n, 0, 0.3), 3)

components <- NULL
fit <- function(y, terms, fitter = lmer, ...) {
  model <- fitter(as.formula(paste(y, "~", terms)), data = d, ...)
  d[[paste0(y, "_fit")]] <<- signif(fitted(model), 6)
  table <- as.data.frame(VarCorr(model))
  table <- data.frame(y, group = table$grp, sd = table$sdcor, lower = NA, upper = NA)
  if (y == "slopes") table[c(1, 3, 2, 4), c("lower", "upper")] <- confint(model, "theta_")
  table$slope_error <- coef(summary(model))["x", "Std. Error"]
  components <<- rbind(components, table)
}
fit("slopes", "x + (x | subject)")
fit("weighted", "x + (x | subject)", weights = d$w)
fit("crossed", "x + (x | subject) + (z | item)")
fit("nested", "x + (x | subject) + (x | school)")
fit("singular", "x + (x | subject)")
fit("counts", "x + (x | subject)", glmer, family = poisson)

curves <- gam(
  curves ~ s(x, bs = "cr") + s(x, subject, bs = "fs", xt = "cr", k = 7),
  data = transform(d, subject = factor(subject)), method = "REML"
)
d$curves_fit <- signif(fitted(curves), 6)
d$curves_error <- signif(predict(curves, se.fit = TRUE)$se.fit, 3)
write.csv(d, "random.csv", row.names = FALSE, quote = FALSE)
write.csv(format(components, digits = 5, trim = TRUE), "random_components.csv", row.names = FALSE, quote = FALSE)
