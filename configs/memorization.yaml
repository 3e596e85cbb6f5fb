# Settings of `rational-info memorization`. A file given with --config overrides only the keys it names.

datasets: [mnist]          # mnist, fashion-mnist, or both; the second needs --data
noises: [uniform]          # uniform, pair, or both; our methods and early stopping also run on clean labels
seed: 0                    # the first seed, which also tunes each method; it fixes split, noise, weights and batches
seeds: 1                   # how many seeds, counting up from it
accelerator: cpu           # cpu or cuda; a network this small gains little from a GPU

uniform_fraction: 0.5      # share of labels redrawn from all ten classes, of which a tenth stay right by chance
pair_fraction: 0.3         # share of labels moved to the next class
train_size: 3000           # at most this many images to train on,
validation_size: 2000      # and to choose epochs and settings with; both sets have the noisy labels

epochs: 20
batch_size: 128
learning_rate: 0.005       # Adam's at the first epoch; it falls to 0 along a cosine
shift: 1                   # each training batch is moved by up to this many pixels

reversal_epochs: 8         # of the gradient filter, from the early-stopping optimum
variants: true             # whether to follow each variant of the filter, for reversal.png
