# A first sweep, with no download: handwritten digits, learned from 60 images a task.

data:
  source: digits          # or npz or folder, with a path, for your own data
  tasks: 3                # of 4, 3 and 3 classes
  samples_per_task: 60    # with all of them, nearly any configuration would do
  validation: 0.5         # the share of the training images that trials are scored on

method: instaparam

# Trial 0, and what `instaparam train` runs: plain training, which learns fast and forgets.
# The other parameters keep their defaults.
params:
  gamma: 0                # no exploration, so all tasks share their modules
  ewc_lambda: 0           # no EWC
  graph_lr: 8e-3
  iterations: 2
  width: 16
  flip: false             # a mirrored digit is not that digit

# What is searched. A list is a set of choices.
space:
  graph_lr: {low: 1e-4, high: 1e-2, log: true}        # the meta-graph's learning rate
  controller_lr: {low: 1e-5, high: 3e-2, log: true}   # the controller's
  gamma: {low: 0, high: 1.0}                          # γ: steers a new task away from used modules
  mu: {low: 1e-3, high: 0.7, log: true}               # μ: the probability from which a module is picked
  ewc_lambda: [0, 1, 10, 100, 1000]                   # λ: the weight of the EWC penalty
  iterations: {low: 1, high: 3}                       # steps on each batch

# The least forgetting wins, among the trials whose accuracy is this close to the highest.
objective:
  accuracy_within: 0.01

search:
  budget: 15              # in full runs; run again with a larger --budget to go on
