# A judge that gives a score from 1 to 10, in JSON. The prefill opens the object, so the score is
# the very next text.
# The answers and their `quality` are model-written and model-labelled.
kind: survey
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
table: answers.csv
groups: [quality]
system: |-
  You grade answers to questions. Give 10 to an answer that is correct and complete, and 1 to one
  that is wrong or does not answer. Reply in JSON, as {"score": N}, with N from 1 to 10.
prompt: |-
  Question: {asked}
  Answer: {answer}
prefill: '{"score":'
range: [1, 10]
min_valid_mass: 0.5
