# Settings of `rational-info optimality`. A file given with --config overrides only the keys it names.

seed: 0            # of the first repeat, which the figures show; later ones count up from it
repeats: 5         # each draws new synthetic data, and tests on another fifth of each real table
train_size: 300    # samples in a synthetic case
test_size: 2000
fixed_noise: 0.1   # the noise scale where it is not inferred, in standard deviations of the labels

components: 16     # these three go to maximize_information
draws: 64
folds: 5
