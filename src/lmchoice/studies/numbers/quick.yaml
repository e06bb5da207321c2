# What `--quick` changes.
models:
  - base: HuggingFaceTB/SmolLM2-135M
    tuned: HuggingFaceTB/SmolLM2-135M-Instruct
ranges: [5, 10, 20, 30, 100]
translation_ranges: [10]
validation: {samples: 300}
