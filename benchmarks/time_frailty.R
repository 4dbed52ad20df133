# Time rstpm2 on a Weibull with shared frailty, and print JSON.
# Arguments: frailty distribution, CSV file, formula.
suppressMessages(library(rstpm2))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2])
formula <- as.formula(arguments[3])
distribution <- if (arguments[1] == "gamma") "Gamma" else "LogN"

fit_model <- function() {
  -stpm2(formula, data = data, df = 1, cluster = data$group, RandDist = distribution)@min
}

source("time_calls.R")
time_calls(fit_model, "rstpm2")
