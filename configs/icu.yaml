# motor prepare DATA CORPUS --config icu && motor pretrain CORPUS RUN
# For dense measurements over hours: minutes matter, repeats are kept, and values are finer than deciles.
# docs/results.md has its results on PhysioNet 2012 and 2019.
corpus:
  value_bins: 32
  drop_repeats: false
  thin_dense_days: false
  tasks: 64
  pieces: 4
  wait_share: 0
  first_occurrences: false
  value_codes: 48
  value_percentiles: [10, 30, 50, 70, 90]
model:
  width: 128
  mlp_width: 192
  heads: 4
  layers: 2
  window: 512
  piece_width: 128
  ancestors: 1
  count_windows_days: [0.125, 0.5, 36500]
  readout: 2
  dropout: 0
  fastest_radians_per_day: 200
train:
  steps: 2000
  packs_per_step: 1
  checkpoint_every: 250
  tune_every: 250
labels:
  min_history_days: 0
finetune:
  learning_rates: [2.0e-4, 5.0e-4]
  dropouts: [0.1]
  epochs: 1
  packs_per_step: 4
