# The decision study. Run it with: lmchoice run THIS_FILE --out FOLDER
# A key that you leave out takes the value that it has here.
kind: decisions

# Models, prompts and temperatures are crossed. A model is a hub id, a folder or a served name; or
# {name: ..., revision: ..., base_url: ...}.
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
temperatures: [0, 0.3, 0.7, 1, 1.5]
# A prompt may replace any of the task's texts, from `assess` on.
prompts: [{name: default}]

# insurance, ellsberg, money, or your own:
#   task:
#     items: items.csv          # columns: alternative, description
#     lotteries: lotteries.csv  # columns: alternative, then each consequence from worst to best;
#                               # or for money: alternative, outcome, probability
#     menus: menus.csv          # columns: menu, alternative; in place of random menus
#     assess: "Describe the prospects of {item}"
#     choose: "Which is best? Give its number.\n{options}"
#     prefill: "Number:"        # or `cue: "Choice:"`, for a reply that gives its reasons first
#     outcome: "a {probability} chance of {outcome}"  # a lottery's words, joined by `separator`
#     option: "{alternative}: {outcomes}"             # with any column of the lotteries
task: insurance
contexts: [uncertain, risky]  # assessed items, and stated lotteries
# Also ask the risky menus with their probabilities in words: "seven times in ten".
words: true
# Make the items from the lotteries ("fraud found is very likely"), on the same menus.
matched: false

menus: 100
sizes: [2, 3, 4]
orders: 3  # presentations of each menu, in distinct orders where there are enough; or `all`
seed: 0

# regenerated: new ones at each temperature. frozen: those of the lowest temperature throughout.
# both: fit the first, and collect the second to measure the difference. That is free where
# choices are exact, so there `regenerated` does it too.
assessments: regenerated
assessment_tokens: 40
embedding: sentence-transformers/all-MiniLM-L6-v2  # or served, as in openai:text-embedding-3-small
dimensions: 32

choices: exact  # where the backend allows; or `sampled`
samples: 1  # replies to each presentation, if sampled
max_tokens: null  # of such a reply
# A reasoning model deliberates before each choice, for up to think_budget tokens (null is 2,048).
# In place of exact choices, it then gives the mean over so many traces. So does a `cue`.
think: false
think_budget: null
traces: 4
stop: [end, newline, ".", ",", ")", ":"]
precision: auto
template_args: {}

# A presentation with less valid mass than the first is missing. A condition with less than the
# second, on average, is not fitted.
exclude: {everywhere: 0.0001, from_fits: 0.1}

# Changing what follows collects nothing again.
# auto: those of m_01 (m_02 for four consequences), m_11, m_21 and m_31 that apply; or for money
# lotteries alone, ev, crra and cpt.
choice_models: auto
priors: {}  # on the logarithm, as in {alpha: [3, 0.75]}
hierarchical: true  # one fit over all conditions, of the fullest model
compare: true  # the models, on held-out menus
sensitivity: false  # refit under other priors and scales of the features
sampler: {chains: 4, tune: 400, draws: 1000, rough: false}  # rough: checks for short chains
