// A gamma rate mixture of Weibulls with flat priors on the coefficients. The prior on cv is a unit
// exponential truncated below at the Weibull's cv, so its mean is 2 when alpha is 1.
data {
  int n, p, n_events;
  vector[n] time;
  matrix[n, p] x;
  array[n_events] int events;
}
transformed data {
  vector[n] log_time = log(time);
}
parameters {
  real log_kappa;
  real<lower=0> alpha, excess;
  vector[p] b;
}
transformed parameters {
  real theta = 2 / alpha + excess;
}
model {
  vector[n] w = alpha * (log_time + log_kappa + x * b);
  vector[n] softplus_w = log1p_exp(w - log(theta));
  real g = 1 / alpha;
  real weibull_ratio = exp(lgamma(1 + 2 * g) - 2 * lgamma(1 + g));
  real ratio = weibull_ratio * exp(lgamma(theta) + lgamma(excess) - 2 * lgamma(theta - g));
  real cv = sqrt(ratio - 1);
  real log_ratio_derivative = 2 * digamma(theta - g) - digamma(theta) - digamma(excess);
  target += n_events * log(alpha) + sum(w[events]) - sum(softplus_w[events])
            - theta * sum(softplus_w);
  target += sqrt(weibull_ratio - 1) - cv + log(ratio * log_ratio_derivative / cv);
  alpha ~ gamma(1, 1);
}
generated quantities {
  vector[3 + p] reported = append_row([exp(log_kappa), alpha]', append_row(b, 1 / theta));
}
