# A model definition for MEDS-DEV. Put its folder at MEDS_DEV/models/motor, and `motor` on the PATH.
metadata:
  description: >-
    MOTOR, pretrained on the time to the next occurrence of each of many codes, then fine-tuned on the task.
    This is the implementation in motor-jax, at the size of its preset `small`.
  links:
    - https://arxiv.org/abs/2301.03150
  contacts:
    - name: The motor-jax maintainers
commands:
  unsupervised:
    train: >-
      motor prepare "{dataset_dir}" "{output_dir}/corpus" --overwrite
      --config "$(test {demo} = True && echo tiny || echo small)"
      && motor pretrain "{output_dir}/corpus" "{output_dir}/run"
    predict: null
  supervised:
    train: >-
      motor fit finetune "{dataset_dir}" "{labels_dir}" "{output_dir}/model" --overwrite
      --run "{model_initialization_dir}/run"
    predict: >-
      motor predict "{model_initialization_dir}/model" "{dataset_dir}" "{labels_dir}"
      "{output_dir}/predictions.parquet" --split {split} --overwrite
