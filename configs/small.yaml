# motor prepare DATA CORPUS && motor pretrain CORPUS RUN
# The default: minutes on two cores, for thousands of subjects. docs/results.md has its results.
corpus:
  vocabulary_size: 16384
  min_subjects: 5
  tasks: 256
  pieces: 8
  wait_share: 0.5
model:
  width: 64
  mlp_width: 128
  heads: 2
  layers: 2
  window: 128
  piece_width: 32
  ancestors: 3
train:
  steps: 1250
  pack_tokens: 2048
  packs_per_step: 1
  learning_rate: 3.0e-3
  warmup_share: 0.05
  checkpoint_every: 250
  tune_every: 125
  tuning_packs: 48
  patience: 4
cox:
  penalties: 25
  l1_ratios: [0.5, 0.05]
  min_subjects: [10]
