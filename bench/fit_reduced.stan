// m_01 on the reduced data, as the peer for bench/fit.py: features rotated by their SVD,
// K - 1 contrasts of beta, and repeated menus collapsed to counts.
data {
  int K;
  int R;
  int rank;
  int M;
  int cells;
  matrix[R, rank] features;
  matrix[K - 1, K] contrasts;
  array[cells] int members;  // menu after menu
  array[M] int first;
  array[M] int last;
  vector[M] shown;           // the choices from each menu
  vector[R] chosen;          // the choices of each item
}
transformed data {
  vector[K] ones = rep_vector(1, K);
}
parameters {
  real level;
  matrix[rank, K - 1] weights;
  simplex[K - 1] delta;
}
transformed parameters {
  real alpha = exp(3 + 0.75 * level);
}
model {
  matrix[R, K] odds = exp((features * weights) * contrasts);
  vector[R] value = alpha * (odds * append_row(0, cumulative_sum(delta))) ./ (odds * ones);
  vector[cells] logits = value[members];
  vector[M] totals;
  for (m in 1:M) {
    totals[m] = log_sum_exp(logits[first[m]:last[m]]);
  }
  target += dot_product(chosen, value) - dot_product(shown, totals);
  level ~ std_normal();
  to_vector(weights) ~ std_normal();
}
