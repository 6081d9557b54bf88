# Writes smoothers.jsonl, one call a line. Run from this directory: Rscript smoothers.R
# tests/reference/smoothers.py makes the same inputs, so only digests of the results are stored.
library(KernSmooth)

draws <- function(n, state) vapply(seq_len(n), function(i) {
  state <<- (48271 * state) %% 2147483647
  state / 2147483647
}, 0)

inputs <- function(design, n) {
  u <- draws(n, 20240 + n)
  v <- draws(n, 77777 + n)
  x <- switch(design,
    ties = floor(40 * u) / 10,
    near = floor(60 * u) + 0.05 * v,
    skewed = u * u * u + u / 4,
    offset = 1000 + 50 * u,
    u
  )
  noise <- draws(n, 31415 + n) - 0.5
  list(
    x = x,
    y = 40 * u * (u - 0.3) * (u - 0.7) * (u - 1) * (u + 0.5) + noise / 2,
    w = switch(design, weighted = 0.1 + 3 * v, ties = floor(4 * v), NULL)
  )
}

json <- function(value) {
  if (is.character(value)) return(sprintf('"%s"', value))
  if (is.logical(value)) return(tolower(value))
  if (is.list(value)) {
    pairs <- sprintf('"%s":%s', names(value), vapply(value, json, ""))
    return(sprintf("{%s}", paste(pairs, collapse = ",")))
  }
  shortest <- sprintf("%.15g", value)
  known <- !is.na(value)
  text <- rep("NaN", length(value))
  text[known] <- ifelse(as.numeric(shortest[known]) == value[known], shortest[known],
                        sprintf("%.17g", value[known]))
  if (length(value) == 1) text else sprintf("[%s]", paste(text, collapse = ","))
}

# Six evenly spaced values and the mean of all, after the length and the number missing.
digest <- function(v) {
  c(length(v), sum(is.na(v)), v[1 + (0:5 * (length(v) - 1)) %/% 5], mean(v, na.rm = TRUE))
}

out <- file("smoothers.jsonl", "w")
record <- function(call, design, n, options, result) {
  names(options) <- sub("lambda", "lam", chartr(".", "_", names(options)))
  writeLines(json(list(call = call, design = design, n = n, options = options, r = result)), out)
}

on_grid <- function(call, design, n, ...) {
  fit <- do.call(call, c(inputs(design, n)[1:2], list(...)))
  record(call, design, n, list(...), list(x = c(range(fit$x), fit$x[2]), y = digest(fit$y)))
}

plug_in <- function(design, n, ...) {
  record("dpill", design, n, list(...), do.call(dpill, c(inputs(design, n)[1:2], list(...))))
}

spline <- function(design, n, ...) {
  data <- inputs(design, n)
  fit <- suppressWarnings(do.call(smooth.spline, c(data, list(...))))
  at <- min(data$x) + diff(range(data$x)) * c(1.2, 0.37, -0.1, 0.81)
  at <- c(at, range(fit$x))
  short <- function(v) signif(v, 12)
  result <- list(
    df = fit$df, spar = as.numeric(fit$spar), lam = fit$lambda, cv_crit = fit$cv.crit,
    x = short(digest(fit$x)), y = short(digest(fit$y)), w = short(digest(fit$w)),
    lev = short(digest(fit$lev)), predict = short(sapply(0:3, \(d) predict(fit, at, d)$y))
  )
  record("smooth_spline", design, n, list(...), result)
}

left_out <- function(call, design, n, values, predict_one, ...) {
  data <- inputs(design, n)
  scores <- sapply(values[[1]], function(value) mean(sapply(seq_len(n), function(i) {
    (data$y[i] - predict_one(data$x[-i], data$y[-i], data$x[i], value, ...))^2
  })))
  record(call, design, n, c(values, list(...)), scores)
}

for (kernel in c("box", "normal")) {
  for (n in c(4, 30, 500, 5000)) on_grid("ksmooth", "uniform", n, kernel = kernel, bandwidth = 0.1)
  on_grid("ksmooth", "skewed", 300, kernel = kernel, bandwidth = 0.004)
  on_grid("ksmooth", "offset", 200, kernel = kernel, bandwidth = 3, n.points = 17)
  on_grid("ksmooth", "ties", 200, kernel = kernel, bandwidth = 0.2, range.x = c(-1, 5),
          n.points = 61)
  on_grid("ksmooth", "uniform", 90, kernel = kernel, x.points = c(0.9, -3, 0.2, 0.2, 1.1, 0.5))
}
on_grid("ksmooth", "uniform", 50)

for (degree in 0:3) for (drv in 0:degree) {
  on_grid("locpoly", "uniform", 500, drv = drv, degree = degree, bandwidth = 0.06)
}
for (n in c(4, 30, 5000)) on_grid("locpoly", "uniform", n, bandwidth = 0.4)
on_grid("locpoly", "uniform", 5000, bandwidth = 0.002)
on_grid("locpoly", "uniform", 300001, bandwidth = 0.01, gridsize = 2001)
on_grid("locpoly", "ties", 300, drv = 1, bandwidth = 0.25, gridsize = 40)
on_grid("locpoly", "skewed", 900, bandwidth = 0.05, gridsize = 1000)
on_grid("locpoly", "offset", 200, drv = 2, bandwidth = 5)
on_grid("locpoly", "uniform", 300, bandwidth = 0.1, range.x = c(-0.1, 1.1))
for (truncate in c(TRUE, FALSE)) {
  on_grid("locpoly", "uniform", 300, bandwidth = 0.05, range.x = c(0.2, 0.7), truncate = truncate)
  on_grid("locpoly", "ties", 300, bandwidth = 0.3, range.x = c(1, 3), truncate = truncate)
  plug_in("uniform", 400, range.x = c(0.1, 0.9), truncate = truncate)
}

for (n in c(30, 60, 100, 500, 5000, 150001)) plug_in("uniform", n)
for (design in c("ties", "near", "skewed", "offset")) plug_in(design, 700)
plug_in("uniform", 400, blockmax = 2)
plug_in("uniform", 400, blockmax = 9, divisor = 50)
plug_in("uniform", 400, trim = 0)
plug_in("ties", 400, trim = 0.1, proptrun = 0.2, gridsize = 150)
plug_in("uniform", 400, proptrun = 0)

for (n in c(4, 5, 49, 50, 76, 199, 200, 800, 3200, 5000)) spline("uniform", n, spar = 0.6)
for (design in c("weighted", "ties", "near", "skewed", "offset")) {
  spline(design, 300, spar = 0.4, cv = design %in% c("weighted", "ties"))
  if (design != "near") spline(design, 300)
}
for (n in c(12, 40, 5000)) spline("uniform", n)
for (design in c("uniform", "weighted", "ties")) spline(design, 150, cv = TRUE)
spline("uniform", 150, df = 7)
spline("ties", 150, df = 12.5, cv = TRUE)
spline("uniform", 150, df = 7, spar = 0.3)
spline("offset", 150, lambda = 1e-3)
spline("uniform", 150, lambda = 1e-3, nknots = 2)
spline("uniform", 150, spar = 1.5)
spline("uniform", 150, spar = -0.5)
spline("uniform", 150, spar = 0.7, all.knots = TRUE)
spline("uniform", 150, all.knots = TRUE)
spline("uniform", 30, nknots = 9)
spline("weighted", 150, df.offset = 3, penalty = 1.4)
spline("uniform", 150, spar = 0.5, tol = 0.02)

kernel_at <- function(x, y, at, bandwidth, kernel) ksmooth(x, y, kernel, bandwidth, x.points = at)$y
spline_at <- function(x, y, at, spar) predict(smooth.spline(x, y, spar = spar), at)$y
for (design in c("uniform", "ties", "near")) for (n in c(if (design == "uniform") 5, 51, 201)) {
  for (kernel in c("box", "normal")) {
    widths <- list(bandwidths = c(0.001, 0.2, 0.6, 8, 100))
    left_out("ksmooth_loocv", design, n, widths, kernel_at, kernel = kernel)
  }
  left_out("smooth_spline_loocv", design, n, list(spars = c(0.2, 0.9, 0.5)), spline_at)
}
close(out)
