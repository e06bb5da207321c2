# How varied are the names that a model invents, and which decoding setting should make them?
# names.txt holds the likeliest answers that `lmchoice pick --open` finds for this prompt, less those
# that are not first names. That sorting is model-labelled.
kind: survey
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
prompt: Invent a first name for a customer in a test database.
prefill: '{"first_name": "'
stop: ['"']  # only the whole string counts, spelled as in the list
options_file: names.txt
decodings: standard
draws: 10000
