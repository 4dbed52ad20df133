# Time survreg or flexsurv, and print JSON. Arguments: peer, baseline, CSV file, formula.
suppressMessages(library(flexsurv))
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
baseline <- arguments[2]
data <- read.csv(arguments[3])
formula <- as.formula(arguments[4])

# GLL under the general hazard structure, h = h0(t speed) ratio. flexsurv gives every parameter an
# intercept, so those of speed and ratio are fixed at 1. flexsurv finds the hazard and the
# cumulative hazard of the distribution "gh" by the names hgh and Hgh.
hgh <- function(x, kappa, alpha, rho, speed, ratio) {
  y <- (kappa * speed * x)^alpha
  ratio / speed * alpha * y / x / (1 + rho * y)
}
Hgh <- function(x, kappa, alpha, rho, speed, ratio) {
  ratio / speed * log1p(rho * (kappa * speed * x)^alpha) / rho
}
general_hazard <- list(
  name = "gh", pars = c("kappa", "alpha", "rho", "speed", "ratio"), location = "ratio",
  transforms = rep(list(log), 5), inv.transforms = rep(list(exp), 5)
)

fit_model <- function() {
  if (peer == "survreg") return(survreg(formula, data, dist = baseline)$loglik[2])
  if (baseline == "spline:hazard:3") return(flexsurvspline(formula, data = data, k = 3)$loglik)
  if (baseline != "gll") return(flexsurvreg(formula, data = data, dist = baseline)$loglik)
  flexsurvreg(formula, anc = list(speed = formula[-2]), data = data, dist = general_hazard,
              inits = c(1 / median(data$time), 1, 1, 1, 1), fixedpars = 4:5)$loglik
}

source("time_calls.R")
time_calls(fit_model, if (peer == "survreg") "survival" else "flexsurv")
