# Print the median seconds of an R expression. Arguments: a binary file of doubles in column-major
# order, its comma-separated column names, the formula's terms, and the expression.
suppressMessages(library(survival))
arguments <- commandArgs(trailingOnly = TRUE)
column_names <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- as.data.frame(matrix(values, ncol = length(column_names),
                             dimnames = list(NULL, column_names)))
terms <- arguments[3]
formula <- as.formula(paste("Surv(time, status) ~", terms))
delayedAssign("fit", survreg(formula, data, x = TRUE))
delayedAssign("cox", coxph(formula, data, x = TRUE))

call <- str2lang(arguments[4])
# Force the fits that the expression uses, so that they are not timed.
for (name in intersect(all.vars(call), c("fit", "cox"))) suppressWarnings(get(name))
# wide.py has the same limits.
WARM_BUDGET_SECONDS <- 0.5
MAX_CALL_COUNT <- 41
seconds <- c()
while (sum(seconds) < WARM_BUDGET_SECONDS && length(seconds) < MAX_CALL_COUNT) {
  start <- Sys.time()
  try(suppressWarnings(eval(call)))
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(median(seconds), "\n")
