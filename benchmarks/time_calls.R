# Calls are repeated until either limit is reached. time_python.py has the same limits.
WARM_BUDGET_SECONDS <- 3
MAX_CALL_COUNT <- 41
# R compiles nothing, so a first call of this many seconds is not repeated.
SINGLE_CALL_SECONDS <- 5

# Print, as JSON, the seconds of each call to `fun`, its last result and the version of `package`.
time_calls <- function(fun, package) {
  seconds <- c()
  while (length(seconds) < 2 ||
         (sum(seconds[-1]) < WARM_BUDGET_SECONDS && length(seconds) < MAX_CALL_COUNT)) {
    start <- Sys.time()
    result <- suppressWarnings(suppressMessages(fun()))
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
    if (seconds[1] > SINGLE_CALL_SECONDS) break
  }
  cat(sprintf('{"seconds": [%s], "result": [%s], "version": "%s"}\n',
              paste(seconds, collapse = ", "), paste(result, collapse = ", "),
              packageVersion(package)))
}
