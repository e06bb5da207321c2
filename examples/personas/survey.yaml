# Do personas answer as the people they stand for did?
# The weights and targets are counts among 944 respondents to the 1996 American National Election
# Studies, from the public-domain extract that statsmodels distributes as `anes96`. The questions
# are reworded, and the scales coarser.
kind: survey
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
table: [people.csv, questions.csv]
targets: targets.csv
groups: [age, education]
prompt: |-
  It is October 1996, and you are an American voter. Your age is {age}, and you have {education}.
  {text}
  {options}
  Reply with one letter.
prefill: "Answer:"
labels: letters
orders: all
