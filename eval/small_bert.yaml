# For google/bert_uncased_L-2_H-128_A-2 on two CPU cores. So small a BERT needs higher rates than the paper's.
notes_pretrain:
  epochs: 4
  batch_size: 64
  learning_rate: 5.0e-4
notes_fit:
  method: finetune
  learning_rate: 3.0e-4
