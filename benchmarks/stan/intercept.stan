// The GLL baseline under proportional hazards, with a normal intercept for each group.
data {
  int n, p, n_events, n_groups;
  vector[n] time;
  matrix[n, p] x;
  array[n_events] int events;
  array[n] int group;
}
transformed data {
  vector[n] log_time = log(time);
}
parameters {
  real<lower=0> kappa, alpha, eta, sigma;
  vector[p] b;
  vector[n_groups] e;
}
model {
  vector[n] u = x * b + (sigma * e)[group];
  vector[n] w = alpha * (log_time + log(eta));
  vector[n] softplus_w = log1p_exp(w);
  real inverse_rho = (kappa / eta) ^ alpha;
  target += -inverse_rho * dot_product(exp(u), softplus_w);
  target += n_events * log(alpha * inverse_rho) + sum(u[events]) + sum(w[events])
            - sum(softplus_w[events]);
  [kappa, alpha, eta] ~ lognormal(0, 2);
  b ~ normal(0, 2.5);
  sigma ~ normal(0, 1);
  e ~ std_normal();
}
generated quantities {
  vector[4 + p] reported = append_row([kappa, alpha, eta]', append_row(b, square(sigma)));
}
