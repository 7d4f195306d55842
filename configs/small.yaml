# motor prepare DATA CORPUS && motor pretrain CORPUS RUN
# The default: minutes on two cores, for thousands of subjects. What is `auto` follows the size of the data.
# docs/results.md has its results.
corpus:
  vocabulary_size: auto
  min_subjects: 5
  tasks: auto
  share_among_kinds: true
  thin_dense_days: true
  pieces: 8
  wait_share: 1
  first_occurrences: true
  death_task: true
  value_codes: 16
model:
  width: auto
  mlp_width: auto
  heads: 1
  layers: auto
  window: auto
  piece_width: auto
  ancestors: 3
  value_slopes: true
  latest_values: true
  whole_history: true
  record_knots_days: [0, 0.25, 1, 2, 7, 30, 91, 182, 365, 730, 1825, 3650]
  demographics: true
  count_windows_days: [30, 182, 36500]
  readout: 4
  dropout: 0.1
train:
  steps: auto
  pack_tokens: 2048
  packs_per_step: 2
  optimiser: muon
  learning_rate: 3.0e-3
  average_weights: true
  warmup_share: 0.05
  checkpoint_every: 200
  tune_every: auto
  tuning_packs: 48
  patience: 3
fit:
  competing: true
probe:
  prior: tasks
  penalties: 10
finetune:
  learning_rates: [3.0e-4, 3.0e-3]
  dropouts: [0.1]
  epochs: 6
counts:
  features: all
  min_subjects: [10]
cox:
  penalties: 17
  l1_ratios: [0, 0.5]
  log_counts: [true]
  standardise: [false]
rsf:
  trees: 100
  node_sizes: [15, 50]
networks:
  first_widths: [32, 128]
  learning_rates: [2.0e-3]
  dropouts: [0.1, 0.5]
  ranking_weights: [0, 0.1]
  components: [3]
trees:
  leaves: [4, 12]
  random_splits: [false, true]
  learning_rate: 0.04
