# Time flexsurv on four GLL structures for each CSV file in a directory, and print JSON.
suppressMessages(library(flexsurv))

# h = h0(t speed) ratio. Covariates on kappa give the AFT model. flexsurv finds the hazard and the
# cumulative hazard of the distribution "gh" by the names hgh and Hgh.
hgh <- function(x, kappa, alpha, rho, speed, ratio) {
  y <- (kappa * speed * x)^alpha
  ratio / speed * alpha * y / x / (1 + rho * y)
}
Hgh <- function(x, kappa, alpha, rho, speed, ratio) {
  ratio / speed * log1p(rho * (kappa * speed * x)^alpha) / rho
}
make_distribution <- function(location) list(
  name = "gh", pars = c("kappa", "alpha", "rho", "speed", "ratio"), location = location,
  transforms = rep(list(log), 5), inv.transforms = rep(list(exp), 5)
)
formula <- Surv(time, status) ~ I((age - 68.4) / 14) + x2 + x3
fit_model <- function(data, location, anc = NULL) {
  flexsurvreg(formula, anc = anc, data = data, dist = make_distribution(location),
              inits = c(1 / median(data$time), 1, 1, 1, 1), fixedpars = 4:5)$loglik
}

files <- list.files(commandArgs(trailingOnly = TRUE)[1], full.names = TRUE)
datasets <- lapply(files, read.csv)
start <- Sys.time()
result <- suppressWarnings(suppressMessages(sapply(datasets, function(data) c(
  fit_model(data, "ratio", list(speed = formula[-2])), fit_model(data, "kappa"),
  fit_model(data, "ratio"), fit_model(data, "speed")
))))
cat(sprintf('{"seconds": %f, "result": [%s]}\n', as.numeric(Sys.time() - start, units = "secs"),
            paste(result, collapse = ", ")))
