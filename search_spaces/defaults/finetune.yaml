graph_lr: {low: 0.0001, high: 0.01, log: true}
iterations: {low: 1, high: 3}
