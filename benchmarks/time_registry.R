# Time R on one case of registry.py, and print JSON.
# Arguments: flexsurv, rstpm2 or states, and a CSV file.
arguments <- commandArgs(trailingOnly = TRUE)
package <- if (arguments[1] == "rstpm2") "rstpm2" else "flexsurv"
suppressMessages(library(package, character.only = TRUE))
data <- read.csv(arguments[2])
formula <- Surv(years, died) ~ female + age10 + distant

if (arguments[1] == "states") {
  fits <- lapply(1:3, function(transition) {
    flexsurvreg(Surv(Tstart, Tstop, status) ~ 1, data = data[data$trans == transition, ],
                dist = "weibull")
  })
  transitions <- rbind(c(NA, 1, 2), c(NA, NA, 3), c(NA, NA, NA))
}

source("time_calls.R")
time_calls(switch(arguments[1],
  flexsurv = function() flexsurvspline(formula, data = data, k = 2, bhazard = rate)$loglik,
  rstpm2 = function() -stpm2(formula, data = data, df = 3, bhazard = data$rate)@min,
  states = function() {
    matrices <- pmatrix.fs(fits, transitions, t = c(1, 5, 10), ci = TRUE)
    as.vector(t(sapply(matrices, function(probabilities) probabilities[1, ])))
  }
), package)
