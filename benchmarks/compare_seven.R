# Rank the seven standard distributions with flexsurv. Arguments: CSV file, formula.
suppressMessages(library(flexsurv))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
formula <- as.formula(arguments[2])
distributions <- c("exp", "weibull", "gompertz", "gamma", "lnorm", "llogis", "gengamma")
cat(sort(sapply(distributions, function(distribution) {
  flexsurvreg(formula, data = data, dist = distribution)$AIC
})), "\n")
