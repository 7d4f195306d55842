# motor prepare DATA CORPUS --config paper && motor pretrain CORPUS RUN
# The paper's model: 143M parameters, for accelerators. It trained for 10 epochs (Appendix M.5), so set
# train.steps to that: `pretrain` prints them. Training stops early once the tuning loss stops falling.
corpus:
  vocabulary_size: 65536
  tasks: 8192
  pieces: 8
  wait_share: 0
model:
  width: 768
  mlp_width: 3072
  heads: 12
  layers: 12
  window: 512
  piece_width: 512
  ancestors: 0
train:
  pack_tokens: 16384
  learning_rate: 1.0e-4
notes_fit:
  method: finetune
