# Makes linear.json: what R's lm gives on the airquality data. Run it from this directory.

air <- read.csv("../data/airquality.csv")
air <- air[complete.cases(air), ]
new <- data.frame(Solar.R = c(10, 200, 500), Wind = c(20, 10, 0), Temp = c(55, 80, 110))

describe <- function(model) {
  report <- summary(model)
  f <- report$fstatistic
  band <- predict(model, new, interval = "confidence", level = 0.9, se.fit = TRUE)
  ahead <- predict(model, new, interval = "prediction", level = 0.9, weights = 1)
  # HC3 is the sum of the squared changes in the coefficients as each row is left out.
  hc3 <- crossprod(dfbeta(model))
  slopes <- names(coef(model)) != "(Intercept)"
  b <- coef(model)[slopes]
  list(
    estimate = coef(model), standard_error = report$coefficients[, 2],
    t = report$coefficients[, 3], p = report$coefficients[, 4],
    lower = confint(model, level = 0.9)[, 1], upper = confint(model, level = 0.9)[, 2],
    sigma = report$sigma, r_squared = report$r.squared, adjusted_r_squared = report$adj.r.squared,
    f_statistic = f[1], f_pvalue = pf(f[1], f[2], f[3], lower.tail = FALSE),
    leverage = head(hatvalues(model), 5), residuals = head(residuals(model), 5),
    prediction = band$fit[, 1], prediction_error = band$se.fit,
    confidence_limits = band$fit[, 2:3], prediction_limits = ahead[, 2:3],
    hc3_error = sqrt(diag(hc3)), hc3_f = b %*% solve(hc3[slopes, slopes], b) / length(b)
  )
}

models <- list(
  plain = lm(Ozone ~ Solar.R + Wind + Temp, air),
  weighted = lm(Ozone ~ Solar.R + Wind + Temp, air, weights = Day),
  no_intercept = lm(Ozone ~ 0 + Solar.R + Wind + Temp, air),
  weighted_no_intercept = lm(Ozone ~ 0 + Solar.R + Wind + Temp, air, weights = Day)
)

members <- function(items, indent) {
  paste0(indent, '"', names(items), '": ', items, collapse = ",\n")
}
as_array <- function(values) paste0("[", paste(sprintf("%.17g", values), collapse = ", "), "]")
as_object <- function(model) paste0("{\n", members(sapply(describe(model), as_array), "    "), "\n  }")
writeLines(c("{", members(sapply(models, as_object), "  "), "}"), "linear.json")
