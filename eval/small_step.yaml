# motor bench step --config eval/small_step.yaml
# The small step of docs/performance.md.
base: paper
corpus:
  vocabulary_size: 4096
  tasks: 1024
model:
  width: 128
  mlp_width: 512
  heads: 2
  layers: 2
  window: 128
  piece_width: 32
train:
  pack_tokens: 4096
