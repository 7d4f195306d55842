# motor demo OUT --config tiny
# The default's architecture at a small size. Seconds on a CPU: for tests,
# and for checking that data goes through. Too small to predict well.
corpus:
  vocabulary_size: 512
  min_subjects: 2
  share_among_kinds: false
  thin_dense_days: false
  variables: 4
  tasks: 32
  pieces: 4
  wait_share: 0.5
  first_occurrences: false
  death_task: false
  value_codes: 0
model:
  width: 16
  mlp_width: 32
  heads: 2
  layers: 2
  window: 16
  piece_width: 8
  ancestors: 2
  readout: 2
  dropout: 0
train:
  steps: 60
  pack_tokens: 512
  packs_per_step: 1
  optimiser: adamw
  learning_rate: 5.0e-3
  warmup_share: 0.1
  average_weights: false
  checkpoint_every: 30
  tune_every: 30
  tuning_packs: 32
  patience: 10
fit:
  competing: false
probe:
  penalties: 6
  quantiles: 4
finetune:
  learning_rates: [3.0e-3]
  dropouts: [0]
  epochs: 1
counts:
  min_subjects: [5]
  quantiles: [8]
cox:
  penalties: 8
  l1_ratios: [0.5]
  log_counts: [true, false]
  standardise: [true]
rsf:
  trees: 10
  node_sizes: [30]
networks:
  first_widths: [16]
  second_width: 8
  learning_rates: [0.01]
  dropouts: [0]
  epochs: 10
  components: [2]
  distributions: [weibull]
trees:
  leaves: [4]
  random_splits: [false]
  learning_rate: 0.1
  rounds: 50
