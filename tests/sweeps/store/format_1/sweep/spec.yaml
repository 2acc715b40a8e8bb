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
  graph_lr: 0.02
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
space:
  graph_lr: [0.01, 0.05, 1.0e-09, 1.0e+30, 0.03]
objective:
  accuracy_within: 0.01
  min_accuracy: null
search:
  trials: 6
  sampler: grid
  pruner: median
  seed: 0
  time_budget_seconds: null
  max_concurrent: null
resources:
  cpus: 1
  gpus: 0.0
