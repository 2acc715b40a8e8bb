# Split CIFAR-10 in 5 tasks, with the paper's model and settings.
# The model is large. Without a GPU, lower params.width.
# The paper holds nothing out: `instaparam train` with --set data.validation=0 does the same.

data:
  source: cifar10         # or npz or folder, with a path, for your own data
  tasks: 5                # of 2 classes each
  validation: 0.1         # the share of the training images that trials are scored on

method: instaparam

# Trial 0, and what `instaparam train` runs. The six searched values are the paper's Table 4.
params:
  model: paper            # also brings the paper's recipe: SGD and crops
  norm: batch             # as in the authors' code, whose `single` model has group
  skip_layers: true       # likewise
  graph_lr: 5e-4
  controller_lr: 5e-4
  gamma: 0.25
  mu: 0.5
  ewc_lambda: 0
  iterations: 10
  flip: true              # mirror half of the images; set it to false for digits, text or the like

# What is searched. A list is a set of choices.
space:
  graph_lr: {low: 1e-4, high: 5e-3, log: true}        # the meta-graph's learning rate
  controller_lr: {low: 5e-5, high: 5e-3, log: true}   # the controller's
  gamma: {low: 0.02, high: 0.8, log: true}            # γ: steers a new task away from used modules
  mu: {low: 0.3, high: 0.7}                           # μ: the probability from which a module is picked
  ewc_lambda: [0, 10, 30, 50, 70]                     # λ: the weight of the EWC penalty
  iterations: {low: 4, high: 12}                      # steps on each batch

# The least forgetting wins, among the trials whose accuracy is this close to the highest.
objective:
  accuracy_within: 0.01

search:
  budget: 20              # in full runs; run again with a larger --budget to go on
