# For `compare`: CIFAR-100 in ten tasks on a frozen ViT-B/16, as in the tables of RanPAC and SimpleCIL.
# The encoding takes hours on a CPU, and is done once. --dry-run says how long.

data:
  source: cifar100
  encoder: timm:vit_base_patch16_224.augreg_in21k
  encoder_preprocessing: plain    # as in those tables. The model's own crops and normalises
  encoder_precision: bfloat16     # set float32 on a processor without it, where it is slower
  tasks: 10
  class_order_seed: 1993

protocol:
  setting: class_incremental
  batch_size: 500         # these methods learn the same from batches of any size

methods: [ncm, slda, ridge, fecam, klda, ranpac]

objective:
  maximize: overall_accuracy

search:
  trials: 8
  pruner: none            # a short run would take as long as a full one, since it solves as often

seeds: 3
