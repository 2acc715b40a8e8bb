graph_lr: {low: 0.0001, high: 0.01, log: true}
controller_lr: {low: 0.00001, high: 0.03, log: true}
gamma: {low: 0.0001, high: 1, log: true}
mu: {low: 0.001, high: 0.7, log: true}
ewc_lambda: [0, 1, 10, 100, 1000]
iterations: {low: 1, high: 3}
