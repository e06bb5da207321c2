# A judge of pairs of responses. docs/judge-guide.md says where pairs.jsonl comes from.
kind: survey
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
table: pairs.jsonl
prompt: |-
  Two assistants were given this task:
  <task>
  {input}
  </task>

  {options}

  Which response does what the task asks? Give its letter.
prefill: "Response"
option_columns: [output_1, output_2]
option_template: "<response {label}>\n{option}\n</response {label}>"
labels: letters
orders: all
separate_labels: false
truth: label
target_by: index1
