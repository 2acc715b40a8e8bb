data: {source: digits}
protocol: {task_known: false}
method: anchored:Anchored
space:
  lr: {low: 1e-3, high: 0.3, log: true}
  pull: [0, 0.1, 1]
search: {trials: 6}
