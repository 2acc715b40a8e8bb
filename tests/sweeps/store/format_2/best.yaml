# Run it with: instaparam train FILE
# sweep: format 2
# sweep_id: b97b242c-158b-4c2d-addf-35dd93818f3e
# trial: 7
# validation: {average_accuracy: 0.8601330203442901, average_forgetting: 0.0, train/spread: 0.17996832728385925, tasks: 2, seeds: 2}
# eligible: true
# tied: [1, 0]
# confirmed:
#   seeds: [1, 2]
#   test:
#     average_accuracy: {mean: 0.899900019043995, std: 0.005981208569359248, low: 0.8461609921571976, high: 0.9536390459307923}
#     average_forgetting: {mean: 0.0, std: 0.0, low: 0.0, high: 0.0}
#     train/spread: {mean: 0.20723967254161835, std: 0.012695684442694056, low: 0.09317347342806392, high: 0.32130587165517277}
# data_fingerprint: 62658e68f9e5b958
# versions: {python: 3.11.2, instaparam-sweep: 0.1.0, torch: 2.14.1, numpy: 2.4.6, ray: 2.61.0, optuna: 5.1.0, mlflow: 3.18.2}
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
  rate: 0.5282713263053264
resources:
  cpus: 1
  gpus: 0.0
space:
  rate: {low: 0.001, high: 1.0, log: true}
objective:
  minimize: train/spread
  maximize: null
  accuracy_within: 0.05
  min_accuracy: null
