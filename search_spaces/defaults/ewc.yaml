graph_lr: {low: 0.0001, high: 0.01, log: true}
ewc_lambda: {low: 0.1, high: 10000, log: true}
fisher_decay: {low: 0.5, high: 1}
iterations: {low: 1, high: 3}
