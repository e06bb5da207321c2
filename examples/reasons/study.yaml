# Does a model follow expected value better when it gives its reasons first?
kind: decisions
models: [allenai/OLMo-2-0425-1B-Instruct]
task: money
temperatures: [1]
prompts:
  - name: direct
  - name: reasons
    choose: |-
      You will play one of these gambles, once, for real money.

      {options}

      In one short sentence, say which is the better gamble and why. Then write "Choice:" and the number of the gamble that you choose.
    cue: "Choice:"
menus: 40
sizes: [2]
orders: 2
traces: 2
max_tokens: 48
words: false
hierarchical: false
