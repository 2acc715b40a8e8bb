# buffer_size is a budget and not a knob: a search would only find that more is better.
graph_lr: {low: 0.0001, high: 0.01, log: true}
replay_batch_size: [5, 10, 20, 40]
iterations: {low: 1, high: 3}
