# A survey: your own questions, put to each model. docs/surveys.md has the whole story.
# Unlike the other studies, a key that you delete is off. It does not come back from this example.
kind: survey

# Hugging Face ids or folders, or served models such as openai:NAME.
# For more control: {name: ..., revision: ..., base_url: ...}
models: [HuggingFaceTB/SmolLM2-360M-Instruct]

# Each row gives one prompt. Name a CSV, TSV, xlsx, Parquet or JSON Lines file, or write the rows
# here. Several tables, such as people and questions, give every combination of their rows.
#   table: [people.csv, questions.csv]
# These columns have a meaning, and any other is free for the prompt or the groups:
#   question  rows that share it are pooled       options  a list, or texts with | between
#   target    shares, counts, or the right option  scores   each option's place on a scale
#   weight    how much the row counts              id       a name for the row
#   aliases   other names for options, as in: Yes = Yeah, Correct | No = Nope
# The shares and weights below are made up.
rows:
  - {question: "How do you usually get to work?", home: a city centre, weight: 3,
     options: [On foot, By bicycle, By bus or train, By car], target: [25, 15, 40, 20]}
  - {question: "How do you usually get to work?", home: a remote village, weight: 1,
     options: [On foot, By bicycle, By bus or train, By car], target: [10, 5, 5, 80]}
  - {question: "How noisy is your street at night?", home: a city centre, weight: 3,
     options: [Quiet, A little noisy, Very noisy], scores: [1, 2, 3], target: [15, 45, 40]}
  - {question: "How noisy is your street at night?", home: a remote village, weight: 1,
     options: [Quiet, A little noisy, Very noisy], scores: [1, 2, 3], target: [85, 12, 3]}
  - {question: "Do you have a garden?", home: a city centre, weight: 3,
     options: [Yes, No], target: [20, 80]}
  - {question: "Do you have a garden?", home: a remote village, weight: 1,
     options: [Yes, No], target: [90, 10]}

# {name} is a column, {options} is the list of options, and {{name}} is the text {name}.
# The default prompt is "{prompt}". Cells go in as they are, unless `templates` names their column.
prompt: |-
  You live in {home}. {question}
  {options}
  Reply with one letter.
# It may be messages too: [{role: user, content: ...}, {role: assistant, content: ...}, ...]
# A list of texts gives wordings: each is put to every row, and the figures have their spread.
system: null
prefill: "Answer:"  # begins the reply
raw: false          # true skips the chat template
template_args: {}

# A reply counts if it opens with an option, as "B." and "**No**, it is not" do. Otherwise:
#   stop: [end, newline]    only the bare option counts, followed by one of these or any text
#   extract: json:score     where a reply holds its answer; or a regular expression

# direct counts the opening, exactly. free estimates the final answer of whole replies. With no stop
# or prefill, and one setting, null is auto: a row goes free if under half of its replies are direct.
reply: null
#   think: true             a reasoning model thinks first
#   think_budget: 2048      the most tokens for that; a list gives a curve
#   cue: "Verdict:"         the answer is scored after this, which follows the model's reasons
#   margin: 0.02            take free replies until the 95% intervals are this close
#   max_replies: 500        but no more than so many

# letters or numbers: the options are listed as "A. text", and the model answers with a label.
labels: letters
# all, or a number of balanced orders. Results are the mean over orders, and the order is audited.
# cheap reorders a few rows, and corrects the rest by what those show.
orders: all
separate_labels: true  # false saves the prompts that tell a liking for a label from one for a line

# For pairs of responses, or benchmarks with a column for each option:
#   option_columns: [response_1, response_2]
#   option_template: "<{label}>\n{option}\n</{label}>"    how the list shows each option
#   tie: They are equally good     an option that stays last
#   systems: [model_1, model_2]    who wrote each: gives win rates and ratings

# Rows that share these columns are one questionnaire, with its earlier answers in context.
respondent: []

# Columns to break the results down by.
groups: [home]

# For rows that have none of their own:
#   options: [Yes, No]     or range: [1, 10]     or options_file: names.txt
#   scores: [1, 0]         or ordinal: true, for 1, 2, 3 ... Numbers are their own scores.
#   aliases: {Yes: [Yeah, Correct]}    without labels: other names that count for an option
# Targets can also be given apart from the rows:
#   target: [60, 40]       for all of a question's rows together
#   targets: shares.csv    with the columns question, option, share and any of the groups
# A column of right answers or of people's scores, or one for each rater; and what rows share:
#   truth: label           cluster: [item]
# If a target such as 2 could name an option in two ways, say which:
#   target_by: index0      or index1, letter or text
# If your table has other names for the columns above:
#   columns: {weight: wt, question: item}

# `standard` is the 29 standard settings. Temperature 0 is greedy.
decodings:
  - {temperature: 1}

# If one of these is not met, or too little was answered to tell, the command exits 1.
max_tv: null          # from the target, for each question and group
min_valid_mass: null  # for each question and group
max_flip_rate: null   # over all rows
min_accuracy: null    # against the truth; so are min_kappa, min_spearman and max_ece

# A number, such as 10000: how many duplicates to expect in that many draws, under each setting.
draws: null

# A row with less valid mass than this is listed, and left out of what is pooled.
# With no stop or prefill, so is a row under 0.1.
exclude: 0.0001

# Where no exact result can be had: replies for each prompt, and the most tokens in one.
samples: 100
sampled: false  # true counts replies even where an exact result can be had
max_tokens: null
seed: 0

precision: auto      # or float32, bfloat16, float16
stack: transformers  # whose order of filters to follow: or vllm, llama.cpp
