name: format 2
data:
  source: digits
  path: null
  image_size: null
  tasks: 2
  class_order_seed: null
  validation: 0.1
  samples_per_task: 90
  blur: 0.0
protocol:
  batch_size: 10
  task_known: true
  pretrain_epochs: 0
  tune_tasks: null
  evaluate_every: null
method: means:Means
seed: 0
params:
  rate: 0.9
space:
  rate: {low: 0.001, high: 1.0, log: true}
objective:
  minimize: train/spread
  maximize: null
  accuracy_within: 0.05
  min_accuracy: null
search:
  trials: 10
  sampler: tpe
  pruner: race
  enqueue: [{rate: 0.1}, {rate: 1.0e+30}]
  start_from: []
  seed: 0
  time_budget_seconds: null
  max_concurrent: null
resources:
  cpus: 1
  gpus: 0.0
