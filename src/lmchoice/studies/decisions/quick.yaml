# What `--quick` changes.
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
temperatures: [0.3, 1]
menus: 30
orders: 2
assessment_tokens: 24
dimensions: 8
words: false
compare: false
sampler: {chains: 2, tune: 300, draws: 500, rough: true}
