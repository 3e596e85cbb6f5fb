# Settings of `rational-info mnist`. A file given with --config overrides only the keys it names.

seed: 0                # fixes the split, the relabeling, the first weights and the batches
accelerator: auto      # auto (a GPU when there is one), cpu or cuda
relabel_fraction: 0.5  # share of test images given a label drawn from all ten classes

batch_size: 128
dropout: 0.5
learning_rate: 0.002   # Adam's, at the first step
half_life_steps: 500   # it halves over this many steps, so the schedule suits data of any size

max_epochs: 30
patience: 4            # stop after this many epochs in which validation labels
min_gain_bits: 0.002   # gained less predictive information than this
