data: {source: digits}
protocol: {setting: class_incremental}
method: rehearsal:Rehearsal
space: {hidden: [[32], [32, 32], []]}
objective: {maximize: average_accuracy}
search: {pruner: none}
