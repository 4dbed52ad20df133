// The GLL baseline under the Amoud structure, with gamma(10, 10) and normal(0, 10) priors.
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
  real<lower=0> kappa, alpha, eta;
  vector[p] b1, b2, b3;
}
model {
  vector[n] u1 = x * b1;
  vector[n] a = x * (b2 - b1);
  vector[n] u3 = x * b3;
  vector[n] w = alpha * (log_time + u1 + log(eta));
  vector[n] softplus_w = log1p_exp(w);
  real inverse_rho = (kappa / eta) ^ alpha;
  vector[n] H0 = inverse_rho * softplus_w;
  vector[n] log1p_odds = log1p(exp(a) .* expm1(H0));
  target += -dot_product(exp(u3 - u1), log1p_odds);
  target += n_events * log(alpha * inverse_rho) + sum(u3[events]) - sum(u1[events])
            + sum(w[events]) - sum(softplus_w[events])
            + sum(a[events]) + sum(H0[events]) - sum(log1p_odds[events]);
  [kappa, alpha, eta] ~ gamma(10, 10);
  b1 ~ normal(0, 10);
  b2 ~ normal(0, 10);
  b3 ~ normal(0, 10);
}
generated quantities {
  vector[3 + 3 * p] reported =
    append_row([kappa, alpha, eta]', append_row(b1, append_row(b2, b3)));
}
