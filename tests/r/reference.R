# Run by generate.py, which passes a file of terms.
suppressMessages({library(survival); library(splines); library(jsonlite)})
versions <- paste(R.version.string, "with survival", packageVersion("survival"))

data <- read.csv("expression_data.csv", na.strings = "")
# An expression that R refuses, or that is constant, infinite or NaN, has no design matrix.
build_case <- function(terms) tryCatch({
  formula <- as.formula(paste("~", terms))
  all_rows <- model.frame(formula, data, na.action = na.pass)
  is_undefined <- function(x) is.numeric(x) && any(is.nan(x) | is.infinite(x))
  stopifnot(!any(sapply(all_rows, is_undefined)))
  matrix <- model.matrix(formula, model.frame(formula, data, drop.unused.levels = TRUE))
  stopifnot(nrow(matrix) > 8, nrow(unique(matrix)) > 1)
  columns <- unname(t(matrix[, -1, drop = FALSE]))
  toJSON(list(terms = unbox(terms), rows = as.integer(rownames(matrix)) - 1,
              names = colnames(matrix)[-1], columns = columns), digits = I(14))
}, error = function(error) NULL, warning = function(warning) NULL)
cases <- unlist(lapply(fromJSON(commandArgs(TRUE)[1]), build_case))
writeLines(c(paste0('{"source": "', versions, '", "cases": ['), paste(cases, collapse = ",\n"), "]}"),
           "model_matrices.json")

# The rows of `make_weighted_lung` in test_nonparametric_inputs.py.
d <- lung[!is.na(lung$ph.ecog), ]
i <- seq_len(nrow(d))
d$time <- ifelse(i %% 25 == 0, 0, d$time %/% 10)
d$event <- as.numeric(d$status == 2)
d$w <- 0.3 + (i * 7) %% 11 / 4
d$entry <- ifelse(d$time > 0, (i %% 4) * (d$time %/% 5), -1)
d$cause <- factor(d$event * (1 + i %% 2))
late <- d[d$time > 0, ]
times <- c(0, 10, 30, 60)
describe_curve <- function(fit) {
  at <- summary(fit, times = times, extend = TRUE)
  means <- summary(fit, rmean = 60)$table
  list(survival = at$surv, std_error = at$std.err, cumulative_hazard = at$cumhaz,
       hazard_error = at$std.chaz, rmst = means[["rmean"]])
}
describe_cox <- function(fit) list(estimate = unname(coef(fit)), std_error = unname(sqrt(diag(vcov(fit)))))
weighted <- survfit(Surv(time, event) ~ 1, d, weights = w, robust = TRUE)
areas <- residuals(weighted, times = 60, type = "rmst", weighted = TRUE)
incidence <- summary(survfit(Surv(time, cause) ~ 1, d, weights = w), times = times)
results <- list(
  source = versions,
  kaplan_meier = describe_curve(survfit(Surv(time, event) ~ 1, d)),
  weighted_kaplan_meier = c(describe_curve(weighted), rmst_error = sqrt(sum(areas^2))),
  late_kaplan_meier = describe_curve(
    survfit(Surv(entry, time, event) ~ 1, late, weights = w, id = seq_len(nrow(late)), robust = TRUE)),
  logrank = survdiff(Surv(time, event) ~ I(age > 65) + strata(sex, ph.ecog), d, rho = 1)$chisq,
  weighted_logrank = coxph(Surv(time, event) ~ factor(pmin(ph.ecog, 2)) + strata(sex), d,
                           weights = w, robust = TRUE, ties = "breslow")$rscore[1],
  cox = describe_cox(coxph(Surv(time, event) ~ age + strata(sex, ph.ecog), d)),
  weighted_cox = describe_cox(coxph(Surv(entry, time, event) ~ age + ph.ecog + strata(sex), late,
                                    weights = w, id = seq_len(nrow(late)), robust = TRUE)),
  offset_cox = describe_cox(coxph(Surv(time, event) ~ age + offset(ph.ecog / 2), d)),
  offset_aft = survreg(Surv(time, event) ~ age + offset(log(sex)), late, dist = "lognormal")$loglik[2],
  concordance = concordance(coxph(Surv(time, event) ~ age + strata(sex, ph.ecog), d))$concordance,
  incidence = list(estimate = c(incidence$pstate), std_error = c(incidence$std.err))
)
writeLines(toJSON(results, digits = I(12), auto_unbox = TRUE, pretty = TRUE), "nonparametric.json")
