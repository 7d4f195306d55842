# motor prepare DATA CORPUS --config base && motor pretrain CORPUS RUN
# For the GPUs of one host and 100,000 subjects or more: `small`'s design, at a larger size. It has been compiled for GPUs, and
# not trained. Its size and learning rate are extrapolated, as docs/results.md explains.
corpus:
  min_subjects: 10
  value_codes: 128
model:
  width: 384
  mlp_width: 1536
  heads: 6
  layers: 6
  window: 512
  piece_width: 256
train:
  pack_tokens: 16384
  packs_per_step: 1
  learning_rate: 2.0e-3
  warmup_share: 0.02
  checkpoint_every: 1000
  tuning_packs: 256
finetune:
  learning_rates: [3.0e-5, 3.0e-4]
