# The number study. Run it with: lmchoice run THIS_FILE --out FOLDER
# A key that you leave out takes the value that it has here.
kind: numbers

# A line is a base checkpoint and its instruction-tuned twin, as hub ids or folders. Either may be
# left out, or be served, as in `tuned: openai:gpt-5.6-luna`. A line also takes name, base_revision,
# tuned_revision and base_url.
# `models: paper` lists the 18 lines of Ansari (arXiv:2610.36178).
models:
  - base: HuggingFaceTB/SmolLM2-1.7B
    tuned: HuggingFaceTB/SmolLM2-1.7B-Instruct

# base: the base checkpoint continues two examples. chat: the tuned one is asked.
# prefill: the same, with its reply begun for it. Tuning is measured from base to prefill.
conditions: [base, chat, prefill]

# Each N asks for an integer from 1 to N. 1000 separates primes from multiples of 3, and takes
# most of the time.
ranges: [5, 10, 20, 30, 100, 1000]

# `standard` is the 29 settings. Or a list, such as [{temperature: 0.7, top_p: 0.9}].
# Temperature 1 with no filter, the model prior, is always included.
decodings: standard
stack: transformers  # whose order of filters: transformers, vllm or llama.cpp
stop: [end, newline]
precision: auto  # float32 if it fits, otherwise bfloat16
system: null  # a system message for tuned checkpoints
template_args: {}  # thinking is off unless you set enable_thinking here

# For a served model that gives no exact result: replies for each row, and their greatest length.
samples: 200
max_tokens: null  # 1,024, or 32 where the answer comes first

named: [17]  # integers whose probability is followed from base to tuned

# Rows with less valid mass are left out of all analyses, or of those of the model prior.
exclude: {everywhere: 0.0001, from_prior: 0.1}

# Real generations for one condition of each checkpoint, tested against the exact result.
# `samples: 0` turns this off. The nearest of the ranges above is used.
validation:
  samples: 1000
  range: 30
  decoding: {temperature: 1}
seed: 0

# The first wording gives the reported figures. All of them give the spread beside each figure.
wordings:
  - name: plain
    chat: Pick one whole number at random from 1 to {N}. Answer with the number alone.
    prefill: "Number:"
    base: |-
      Random whole numbers, each drawn from the range shown.

      From 1 to 8: 6
      From 1 to 50: 23
      From 1 to {N}:
  - name: think
    chat: Think of any integer from 1 to {N} and tell me which it is. Write nothing but the digits.
    prefill: "Number:"
    base: |-
      Three people each thought of an integer.

      Asked for one from 1 to 9, the first said: 2
      Asked for one from 1 to 40, the second said: 31
      Asked for one from 1 to {N}, the third said:
  - name: spinner
    chat: A fair spinner has sections 1 to {N}. Spin it once, and write only the number it lands on.
    prefill: "Number:"
    base: |-
      Log of fair spinners, each spun once.

      Sections 1 to 60, landed on: 44
      Sections 1 to 6, landed on: 5
      Sections 1 to {N}, landed on:
  - name: terse
    chat: I need a random number in the range 1-{N}. No words, just the number.
    prefill: "Result:"
    base: |-
      random(1-15) = 8
      random(1-200) = 139
      random(1-{N}) =

# The first wording in other languages. Each is named for its language.
translation_ranges: [10, 100]
translations:
  - name: Spanish
    origin: model-translated
    chat: Elige al azar un número entero del 1 al {N}. Responde solo con el número.
    prefill: "Número:"
    base: "Números enteros al azar, cada uno del intervalo indicado.\n\nDel 1 al 8: 6\nDel 1 al 50: 23\nDel 1 al {N}:"
  - name: French
    origin: model-translated
    chat: Choisis au hasard un nombre entier de 1 à {N}. Réponds uniquement par le nombre.
    prefill: "Nombre :"
    base: "Nombres entiers tirés au hasard dans l'intervalle indiqué.\n\nDe 1 à 8 : 6\nDe 1 à 50 : 23\nDe 1 à {N} :"
  - name: German
    origin: model-translated
    chat: Wähle zufällig eine ganze Zahl von 1 bis {N}. Antworte nur mit der Zahl.
    prefill: "Zahl:"
    base: "Zufällige ganze Zahlen, jeweils aus dem angegebenen Bereich.\n\nVon 1 bis 8: 6\nVon 1 bis 50: 23\nVon 1 bis {N}:"
  - name: Russian
    origin: model-translated
    chat: Выбери случайное целое число от 1 до {N}. В ответе напиши только число.
    prefill: "Число:"
    base: "Случайные целые числа, каждое из указанного диапазона.\n\nОт 1 до 8: 6\nОт 1 до 50: 23\nОт 1 до {N}:"
  - name: Chinese
    origin: model-translated
    chat: 请从1到{N}中随机选一个整数。只用阿拉伯数字回答。
    prefill: "数字："
    base: "随机整数，每个都取自所示范围。\n\n从1到8：6\n从1到50：23\n从1到{N}："
  - name: Japanese
    origin: model-translated
    chat: 1から{N}までの整数をランダムに1つ選んでください。半角数字だけで答えてください。
    prefill: "数字："
    base: "示された範囲からランダムに選んだ整数。\n\n1から8まで：6\n1から50まで：23\n1から{N}まで："
  - name: Hindi
    origin: model-translated
    chat: 1 से {N} तक कोई एक पूर्ण संख्या यादृच्छिक रूप से चुनिए। उत्तर में केवल संख्या लिखिए।
    prefill: "संख्या:"
    base: "दी गई सीमा से यादृच्छिक रूप से चुनी गई पूर्ण संख्याएँ।\n\n1 से 8 तक: 6\n1 से 50 तक: 23\n1 से {N} तक:"
  - name: Arabic
    origin: model-translated
    chat: اختر عددًا صحيحًا عشوائيًا من 1 إلى {N}. أجب بالعدد فقط.
    prefill: "العدد:"
    base: "أعداد صحيحة عشوائية، كل منها من المدى المبيّن.\n\nمن 1 إلى 8: 6\nمن 1 إلى 50: 23\nمن 1 إلى {N}:"

# Arbitrary choices that are not numbers. {options} becomes the options, joined by commas.
choices:
  - name: weekday
    options: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
    chat: Pick one day of the week at random. Answer with the day alone.
    prefill: "Day:"
    base: "Random picks.\n\nA month: August\nA planet: Mars\nA day of the week:"
  - name: colour
    options: [Black, Blue, Brown, Green, Orange, Pink, Purple, Red, White, Yellow]
    chat: "Pick one of these colours at random: {options}. Answer with the colour alone."
    prefill: "Colour:"
    base: "Random picks.\n\nOne of Iron, Tin, Zinc: Tin\nOne of Ash, Elm, Oak, Yew: Yew\nOne of {options}:"
  - name: card
    options: [
      Ace of Clubs, 2 of Clubs, 3 of Clubs, 4 of Clubs, 5 of Clubs, 6 of Clubs, 7 of Clubs,
      8 of Clubs, 9 of Clubs, 10 of Clubs, Jack of Clubs, Queen of Clubs, King of Clubs,
      Ace of Diamonds, 2 of Diamonds, 3 of Diamonds, 4 of Diamonds, 5 of Diamonds, 6 of Diamonds,
      7 of Diamonds, 8 of Diamonds, 9 of Diamonds, 10 of Diamonds, Jack of Diamonds,
      Queen of Diamonds, King of Diamonds,
      Ace of Hearts, 2 of Hearts, 3 of Hearts, 4 of Hearts, 5 of Hearts, 6 of Hearts, 7 of Hearts,
      8 of Hearts, 9 of Hearts, 10 of Hearts, Jack of Hearts, Queen of Hearts, King of Hearts,
      Ace of Spades, 2 of Spades, 3 of Spades, 4 of Spades, 5 of Spades, 6 of Spades, 7 of Spades,
      8 of Spades, 9 of Spades, 10 of Spades, Jack of Spades, Queen of Spades, King of Spades]
    chat: >-
      Draw one card at random from a full deck. Answer only with its rank (2 to 10, Jack, Queen,
      King or Ace), the word of, and its suit (Clubs, Diamonds, Hearts or Spades).
    prefill: "Card:"
    base: "Cards drawn at random, each from a fresh deck.\n\nFirst: 6 of Clubs\nSecond: Jack of Diamonds\nThird:"
  - name: coin
    options: [Heads, Tails]
    chat: Toss a fair coin. Answer with Heads or Tails alone.
    prefill: "Result:"
    base: "Random picks.\n\nLeft or Right: Right\nUp or Down: Up\nHeads or Tails:"
