// ev, crra and cpt for pairs of lotteries, with lmchoice's priors and its reductions: each distinct
// outcome and probability is transformed once, and the sampler moves the logits' spread.
data {
  int<lower=0, upper=2> form;  // ev, crra, cpt
  int A, U, L, S, T, M;
  vector[A] expected_value;
  vector[U] log_size, gain, loss;
  vector[L] levels;
  array[S] int upper_level, lower_level;
  array[T] int outcome, step_of;
  array[A + 1] int starts;
  array[M] int first, second, chose_first, shown;
}
transformed data {
  vector[L + 2] ends = append_row(0, append_row(levels, 1));
  vector[T] chances = (ends[upper_level] - ends[lower_level])[step_of];
  vector[T] ones = rep_vector(1, T);
  array[T] int terms = linspaced_int_array(T, 1, T);
  vector[L] log_p = log(levels), log_q = log1m(levels);
  real ev_sd = sqrt(mean(square(expected_value)) - square(mean(expected_value)));
  vector[M] ev_gap = expected_value[first] - expected_value[second];
}
parameters {
  real z;
  vector<lower=0>[form > 0] curvature;
  vector<lower=0>[form > 1] loss_aversion, weighting;
}
model {
  real spread = 2 * exp(2 * z - square(fmin(z + 1.5, 0)));
  z ~ std_normal();
  curvature ~ lognormal(0, 0.5);
  loss_aversion ~ lognormal(0, 0.75);
  weighting ~ lognormal(0, 0.5);
  if (form == 0) {
    chose_first ~ binomial_logit(shown, spread / ev_sd * ev_gap);
  } else {
    vector[U] size_ = exp(curvature[1] * log_size);
    vector[A] value;
    if (form == 1) {
      value = csr_matrix_times_vector(A, U, chances, outcome, starts, (gain - loss) .* size_);
    } else {
      vector[L] top = exp(weighting[1] * log_p);
      vector[L] inner = top ./ exp(log(top + exp(weighting[1] * log_q)) / weighting[1]);
      vector[L + 2] w = append_row(0, append_row(inner, 1));
      vector[S] steps = w[upper_level] - w[lower_level];
      vector[U] utility = (gain - loss_aversion[1] * loss) .* size_;
      value = csr_matrix_times_vector(A, T, ones, terms, starts, utility[outcome] .* steps[step_of]);
    }
    real scale = sqrt(dot_self(value) / A - square(mean(value)));
    chose_first ~ binomial_logit(shown, spread / scale * (value[first] - value[second]));
  }
}
