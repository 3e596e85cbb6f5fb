# Settings of `rational-info gaussian`. A file given with --config overrides only the keys it names.

seed: 0
runs: 1000000       # independent experiments, each with its own true θ
noise: 0.5          # standard deviation of a sample around θ; the prior's is 1
first_samples: 10   # seen in the first view; each of the three later views has twice as many in all
