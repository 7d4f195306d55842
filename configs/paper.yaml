# motor prepare DATA CORPUS --config paper && motor pretrain CORPUS RUN
# The paper's model: 143M parameters, for accelerators. It trained for 10 epochs (Appendix M.5), so set
# train.steps to that: `pretrain` prints them. Training stops early once the tuning loss stops falling.
corpus:
  vocabulary_size: 65536
  min_subjects: 10
  share_among_kinds: false
  thin_dense_days: false
  variables: 0
  tasks: 8192
  wait_share: 0
  first_occurrences: false
  death_task: false
  value_codes: 0
model:
  width: 768
  mlp_width: 3072
  heads: 12
  layers: 12
  window: 512
  piece_width: 512
  ancestors: 0
  value_slopes: false
  latest_values: false
  whole_history: false
  demographics: false
  record_knots_days: []
  count_windows_days: []
  readout: 0
  dropout: 0
train:
  steps: 100000
  pack_tokens: 16384
  packs_per_step: 8
  optimiser: adamw
  learning_rate: 1.0e-4
  warmup_share: 0.01
  average_weights: false
  checkpoint_every: 1000
  tune_every: 1000
  tuning_packs: 256
  patience: 10
fit:
  competing: false
  paper_baselines: true
probe:
  prior: plain
  penalties: 16
finetune:
  learning_rates: [1.0e-3, 1.0e-4, 1.0e-5]
  head_learning_rate: null
  pretraining_weight: 0
  dropouts: [0, 0.1]
  epochs: 10
counts:
  features: plain
  min_subjects: [100, 1000]
cox:
  penalties: 50
  l1_ratios: [1, 0.5, 0.05]
  log_counts: [true, false]
  standardise: [true]
rsf:
  trees: 500
  node_sizes: [5, 15, 50, 100]
networks:
  first_widths: [32, 128, 256, 512]
  learning_rates: [1.0e-3, 1.0e-4, 1.0e-5]
  dropouts: [0, 0.1]
  ranking_weights: [4]
  components: [3, 4, 6]
trees:
  leaves: [4, 8, 16, 32]
  random_splits: [false]
  learning_rate: 0.02
notes_fit:
  method: finetune
