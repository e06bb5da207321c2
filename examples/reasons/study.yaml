# Does a model follow expected value better when it gives its reasons first?
kind: decisions
models: [HuggingFaceTB/SmolLM3-3B]
precision: bfloat16
task: money
temperatures: [1]
prompts:
  - name: direct
  - name: reasons
    choose: |-
      You will play one of these gambles, once, for real money.

      {options}

      In one line, with no steps, give each gamble's expected value. Then write "Choice:" and the number of the gamble that you choose.
    cue: "Choice:"
menus: 40
sizes: [2]
orders: 2
traces: 2
max_tokens: 96
words: false
hierarchical: false
