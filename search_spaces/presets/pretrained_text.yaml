# For `compare`: six methods on the features of a frozen text model, class-incremental, as on Banking77.
# Add --set data.path=FOLDER, for a folder that holds train.csv and test.csv.

data:
  source: text
  path: ~/data/banking77
  encoder: hf:sentence-transformers/all-MiniLM-L6-v2
  tasks: 7
  class_order_seed: 1993

protocol:
  setting: class_incremental
  batch_size: 500         # these methods learn the same from batches of any size

# For InstAParam's row, list them as a mapping, with instaparam: {params: {controller: discriminant, mu: 0.001}},
# and set batch_size to 10.
methods: [ncm, slda, ridge, fecam, klda, ranpac]

params:
  random_features: 5000   # for klda and ranpac. Twice as many take five times as long

objective:
  maximize: overall_accuracy

search:
  trials: 8
  pruner: none            # a short run would take as long as a full one, since it solves as often

seeds: 5
fresh_class_orders: true
