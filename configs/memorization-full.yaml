# The full table: rational-info memorization --data DIR --download --config configs/memorization-full.yaml

datasets: [mnist, fashion-mnist]
noises: [uniform, pair]
seeds: 3
