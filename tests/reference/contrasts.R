# Makes contrasts.json: what R's lm gives with labels among the predictors. Run it from this directory.

air <- read.csv("../data/airquality.csv")
air$Season <- factor(month.abb[air$Month], month.abb)
air$Part <- c("early", "middle", "late", "late")[(air$Day - 1) %/% 10 + 1]
new <- data.frame(Part = c("late", "early"), Wind = c(20, 5), Season = c("Sep", "May"))

numbers <- function(values) paste0("[", paste(sprintf("%.17g", values), collapse = ", "), "]")
describe <- function(model) {
  table <- summary(model)$coefficients
  band <- predict(model, new, interval = "confidence")
  paste0(
    '{\n    "name": ["', paste(rownames(table), collapse = '", "'), '"],\n',
    '    "estimate": ', numbers(table[, 1]), ',\n    "standard_error": ', numbers(table[, 2]), ",\n",
    '    "prediction": ', numbers(band[, 1]), ',\n    "lower": ', numbers(band[, 2]), "\n  }"
  )
}
models <- list(
  plain = lm(Ozone ~ Part + Wind + Season, air),
  weighted = lm(Ozone ~ Part + Wind + Season, air, weights = Day),
  no_intercept = lm(Ozone ~ 0 + Part + Wind + Season, air)
)
members <- paste0('  "', names(models), '": ', sapply(models, describe), collapse = ",\n")
writeLines(c("{", members, "}"), "contrasts.json")
