# motor demo OUT --config tiny
# Seconds on a CPU: for tests, and for checking that data goes through. Too small to predict well.
corpus:
  vocabulary_size: 512
  min_subjects: 2
  tasks: 32
  pieces: 4
  wait_share: 0.5
model:
  width: 16
  mlp_width: 32
  heads: 2
  layers: 2
  window: 16
  piece_width: 8
  ancestors: 2
  value_slopes: true
  latest_values: true
  whole_history: true
  demographics: true
train:
  steps: 60
  pack_tokens: 512
  packs_per_step: 1
  learning_rate: 5.0e-3
  warmup_share: 0.1
  checkpoint_every: 30
  tune_every: 30
  tuning_packs: 32
probe:
  prior: tasks
  penalties: 6
  quantiles: 4
finetune:
  learning_rates: [3.0e-3]
  dropouts: [0]
  epochs: 1
counts:
  features: all
  min_subjects: [5]
  quantiles: [8]
cox:
  penalties: 8
  l1_ratios: [0.5]
rsf:
  trees: 10
  node_sizes: [30]
networks:
  first_widths: [16]
  second_width: 8
  learning_rates: [1.0e-2]
  dropouts: [0]
  epochs: 10
  ranking_weights: [0, 0.1]
  components: [2]
  distributions: [weibull]
trees:
  leaves: [4]
  learning_rate: 0.1
  rounds: 50
