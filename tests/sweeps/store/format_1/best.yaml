# Run it with: instaparam train FILE
# sweep: format 1
# sweep_id: 26759b2d-9686-4a03-8c7b-685763ab2915
# trial: 2
# validation: {average_accuracy: 0.91225289902114, average_forgetting: 0.02325581395349, tasks: 3}
# eligible: true
# confirmed:
#   seeds: [1, 2]
#   test:
#     average_accuracy: {mean: 0.88219067491368, std: 0.027952647529136777, low: 0.6310461010861248, high: 1.1333352487412351}
#     average_forgetting: {mean: 0.016203703703705, std: 0.009820927516480612, low: -0.0720338291864041, high: 0.10444123659381409}
# data_fingerprint: 62658e68f9e5b958
# versions: {python: 3.11.7, instaparam-sweep: 0.1.0, torch: 2.14.1, numpy: 2.4.6, ray: 2.61.0, optuna: 5.1.0, mlflow: 3.18.2}
name: format 1
data:
  source: digits
  path: null
  image_size: null
  tasks: 3
  class_order_seed: null
  validation: 0.1
  samples_per_task: null
  blur: 0.0
protocol:
  batch_size: 10
  task_known: true
  pretrain_epochs: 0
  tune_tasks: null
  evaluate_every: 20
method: instaparam
seed: 0
params:
  model: compact
  width: 4
  graph_lr: 0.05
  optimizer: sgd
  momentum: 0.0
  lr_warmup: 0.05
  lr_decay: 1.0
  iterations: 1
  flip: false
  crop: 0
  cutout: 0
  pretrain_lr: 0.001
  pretrain_batch_size: 200
  controller_lr: 5.0e-05
  gamma: 0.8
  mu: 0.5
  ewc_lambda: 0.1
  modules: 2
  alpha: 1.0
  beta: 0.0
  baseline: mean
  sparsity_reward: false
  history: greedy_forced
  greedy_penalty: true
  forced_module: best
  fresh_controller: true
  controller_bias: -6.0
  head_start: 6.0
  freeze_stem: true
  freeze_heads: true
  inherit_modules: true
  consolidate: task
resources:
  cpus: 1
  gpus: 0.0
