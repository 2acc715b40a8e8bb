# Handwritten 8×8 digits in 5 tasks: small and easy, with no download.

data:
  source: digits          # or npz or folder, with a path, for your own data
  tasks: 5                # of 2 classes each
  validation: 0.1         # the share of the training images that trials are scored on

method: instaparam

# Trial 0, and what `instaparam train` runs. The other parameters keep their defaults.
params:
  width: 16
  flip: false             # a mirrored digit is not that digit

# What is searched. A list is a set of choices.
space:
  graph_lr: {low: 1e-4, high: 1e-2, log: true}        # the meta-graph's learning rate
  controller_lr: {low: 1e-5, high: 3e-2, log: true}   # the controller's
  gamma: {low: 1e-4, high: 1, log: true}              # γ: steers a new task away from used modules
  mu: {low: 1e-3, high: 0.7, log: true}               # μ: the probability from which a module is picked
  ewc_lambda: [0, 1, 10, 100, 1000]                   # λ: the weight of the EWC penalty
  iterations: {low: 1, high: 3}                       # steps on each batch

# The least forgetting wins, among the trials whose accuracy is this close to the highest.
objective:
  accuracy_within: 0.01

search:
  budget: 10              # in full runs; run again with a larger --budget to go on
