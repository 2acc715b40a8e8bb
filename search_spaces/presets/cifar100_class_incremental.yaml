# Split CIFAR-100 in 10 tasks with no task label, routed by our discriminant.
# That controller is our extension, and not the paper's.

data:
  source: cifar100        # or npz or folder, with a path, for your own data
  tasks: 10               # of 10 classes each
  validation: 0.1         # the share of the training images that trials are scored on

protocol:
  setting: class_incremental

method: instaparam

# Trial 0, and what `instaparam train` runs. The other parameters keep their defaults.
params:
  controller: discriminant
  flip: true              # mirror half of the images; set it to false for digits, text or the like

# What is searched.
space:
  graph_lr: {low: 1e-4, high: 1e-2, log: true}    # the paths' learning rate
  shrinkage: {low: 1e-6, high: 1e-3, log: true}   # regularises the discriminant's covariance
  path_weight: {low: 0.5, high: 5, log: true}     # how much the paths count beside the discriminant
  iterations: {low: 1, high: 3}                   # steps on each batch

# An old class loses some images to new ones even if nothing is forgotten, so accuracy decides.
objective:
  maximize: average_accuracy

search:
  budget: 20              # in full runs; run again with a larger --budget to go on
