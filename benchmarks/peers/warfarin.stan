// The model of warfarin.toml. Concentration has a closed form, and activity is solved as a
// share of its baseline from the end of the lag, which leaves one state and four sensitivities.
functions {
  vector turnover(real t, vector share, real kout, real height, real ke, real ka) {
    return [kout * (inv(1 + height * (exp(-ke * t) - exp(-ka * t))) - share[1])]';
  }
}
data {
  int N;                        // subjects
  vector[N] dose;
  vector[N] lwt;                // log(WT / 70)
  vector[N] female;
  int M;                        // concentrations; the first Q are above the limit
  int Q;
  array[M] int who;
  vector[M] time;
  vector[M] y;
  int B;                        // activities at time zero
  array[B] int base_who;
  vector[B] base_y;
  int P;                        // later activities, by subject
  array[N + 1] int start;
  vector[P] pca_time;
  vector[P] pca_y;
  array[6] int centred;         // 1 where a subject's own log parameter is sampled
}
parameters {
  vector[10] mu;                // as in the model file, with logs of the positive ones
  vector<lower=0>[6] sd;
  cholesky_factor_corr[3] L;
  matrix[6, N] z;
  real<lower=0> sp;
  real<lower=0> sa;
  real<lower=0> spca;
}
model {
  profile("density") {
    matrix[3, 3] root = diag_pre_multiply(sd[1:3], L);
    array[6] vector[N] theta = {
      mu[1] + mu[5] * lwt + mu[7] * female, mu[2] + mu[6] * lwt, rep_vector(mu[3], N),
      rep_vector(mu[8], N), rep_vector(mu[9], N), rep_vector(mu[10], N)
    };
    for (k in 1:6) {
      real scale = k <= 3 ? root[k, k] : sd[k];
      vector[N] u = centred[k] ? (z[k]' - theta[k]) / scale : z[k]';
      u ~ std_normal();
      if (centred[k]) target += -N * log(scale);
      theta[k] = centred[k] ? z[k]' : theta[k] + scale * u;
      for (j in (k + 1):3) theta[j] += root[j, k] * u;
    }
    real lag = exp(mu[4]);
    vector[N] ke = exp(theta[1] - theta[2]);
    vector[N] ka = ke + exp(theta[3]);
    vector[N] height = dose .* ka .* exp(-theta[2] - theta[3]);
    vector[N] baseline = exp(theta[4]);
    vector[M] since = fmax(time - lag, 0);
    vector[M] f = height[who] .* (exp(-ke[who] .* since) - exp(-ka[who] .* since));
    vector[M] spread = hypot(sa, sp * f);
    vector[P] activity;
    for (i in 1:N) {
      int first = start[i];
      int count = start[i + 1] - first;
      // The default tolerances. Few steps are allowed, so that a wild point in warm-up fails fast.
      array[count] vector[1] share = ode_rk45_tol(
        turnover, [1]', 0, to_array_1d(segment(pca_time, first, count) - lag), 1e-6, 1e-6, 300,
        exp(theta[6, i]), height[i] * exp(-theta[5, i]), ke[i], ka[i]);
      activity[first:(first + count - 1)] = baseline[i] * to_vector(share[:, 1]);
    }
    mu ~ normal([log(0.13), log(8), 0, log(0.5), 0.75, 1, 0, log(95), log(1.5), log(0.05)],
                [0.5, 0.5, 1, 0.5, 0.5, 0.5, 0.3, 0.2, 0.7, 0.7]);
    sd ~ normal(0, [0.5, 0.5, 0.5, 0.2, 0.5, 0.5]);
    L ~ lkj_corr_cholesky(2);
    sp ~ normal(0, 0.2);
    sa ~ normal(0, 0.5);
    spca ~ normal(0, 10);
    y[:Q] ~ normal(f[:Q], spread[:Q]);
    target += normal_lcdf(y[(Q + 1):] | f[(Q + 1):], spread[(Q + 1):]);
    base_y ~ normal(baseline[base_who], spca);
    pca_y ~ normal(activity, spca);
  }
}
