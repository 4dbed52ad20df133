# Time flexsurv on one post-fit case, and print JSON. Arguments: case name, CSV file, formula.
suppressMessages(library(flexsurv))
arguments <- commandArgs(trailingOnly = TRUE)
case_name <- arguments[1]
data <- read.csv(arguments[2])
formula <- as.formula(arguments[3])
distribution <- if (case_name == "rmst") "weibull" else "gengamma"
# standsurv evaluates the call again, so the call must contain the formula itself.
fit <- eval(bquote(flexsurvreg(.(formula), data = data, dist = .(distribution))))

run_case <- switch(case_name,
  survival = function() {
    summary(fit, newdata = data, t = seq(0.5, 10, 0.5), tidy = TRUE)$est
  },
  rmst = function() {
    standsurv(fit, newdata = data, type = "rmst", t = 5, at = list(list(x6 = 0), list(x6 = 1)),
              contrast = "difference", ci = TRUE)$contrast2_1
  },
  rank = function() {
    distributions <- c("exp", "weibull", "gompertz", "gamma", "lnorm", "llogis", "gengamma")
    sort(sapply(distributions, function(distribution) {
      flexsurvreg(formula, data = data, dist = distribution)$AIC
    }))
  }
)

source("time_calls.R")
time_calls(run_case, "flexsurv")
