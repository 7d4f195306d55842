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
model:
  width: 96
  mlp_width: 192
  heads: 2
  layers: 2
  window: 64
  piece_width: 32
  ancestors: 1
  record_knots_days: [0, 0.125, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 5, 7, 14, 30, 365]
  count_windows_days: [0.5, 36500]
  readout: 2
  dropout: 0.1
  fastest_radians_per_day: 200
train:
  steps: 1500
  packs_per_step: 1
  checkpoint_every: 250
  tune_every: 250
labels:
  min_history_days: 0
  discharge_competes: true
