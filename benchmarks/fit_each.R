# Print flexsurv's log-likelihood, or NA, for each file named INDEX.FAMILY.csv.
suppressMessages(library(flexsurv))
for (path in commandArgs(trailingOnly = TRUE)) {
  data <- read.csv(path)
  family <- strsplit(basename(path), ".", fixed = TRUE)[[1]][2]
  formula <- reformulate(grep("^x", names(data), value = TRUE), "Surv(time, status)")
  fit_model <- function() {
    knot_count <- c(hazard = 2, odds = 1)[family]
    if (is.na(knot_count)) return(flexsurvreg(formula, data = data, dist = family))
    flexsurvspline(formula, data = data, k = knot_count, scale = family)
  }
  log_likelihood <- tryCatch(suppressWarnings(fit_model()$loglik), error = function(e) NA)
  cat(format(log_likelihood, digits = 15), "\n")
}
