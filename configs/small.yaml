# motor prepare DATA CORPUS && motor pretrain CORPUS RUN
# The default: minutes on two cores, for thousands of subjects. What is `auto` follows the size of the data.
# docs/results.md has its results.
corpus:
  vocabulary_size: auto
  min_subjects: 5
  tasks: auto
  pieces: 8
  wait_share: 0.25
  death_task: true
  value_codes: 16
model:
  width: 64
  mlp_width: 128
  heads: 1
  layers: 2
  window: 128
  piece_width: 64
  ancestors: 3
  value_slopes: true
  latest_values: true
  demographics: true
train:
  steps: auto
  pack_tokens: 2048
  packs_per_step: 1
  optimiser: muon
  learning_rate: 3.0e-3
  warmup_share: 0.05
  checkpoint_every: 200
  tune_every: auto
  tuning_packs: 48
  patience: 3
fit:
  competing: true
finetune:
  learning_rates: [3.0e-4, 3.0e-3]
  dropouts: [0.1]
  epochs: 6
counts:
  min_subjects: [10]
cox:
  penalties: 25
  l1_ratios: [0.5, 0.05]
rsf:
  trees: 100
  node_sizes: [15, 50]
networks:
  first_widths: [32, 128]
  learning_rates: [2.0e-3]
  dropouts: [0.1, 0.5]
  ranking_weights: [0, 0.1]
  components: [3]
