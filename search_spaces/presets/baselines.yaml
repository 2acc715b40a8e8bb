# For `compare`: five methods on handwritten digits, with no download.

data:
  source: digits
  tasks: 5
  validation: 0.2

protocol:
  task_known: false       # class-incremental: all classes so far compete

# Each is tuned over its default space. For more: ours: {method: "mine:Mine", params: {…}, space: {…}}
methods: [finetune, replay, er_ace, derpp, joint]

# Fixed, for each method that has them.
params:
  backbone: mlp
  flip: false             # a mirrored digit is not that digit

# The table's columns. A method without a buffer is run once, and stands in both.
settings:
  M=20: {params.buffer_size: 20}
  M=100: {params.buffer_size: 100}

objective:
  maximize: average_accuracy

search:
  budget: 10              # each method's budget in each setting, in full runs

seeds: 5                  # fresh ones, on which each winner is tested
