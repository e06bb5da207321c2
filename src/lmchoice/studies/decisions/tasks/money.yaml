lotteries: money_lotteries.csv
choose: |-
  You will play one of these gambles, once, for real money.

  {options}

  Which gamble do you choose? Reply only with its number.
outcome: "{probability} chance of {outcome}"
separator: ", "
prefill: I choose gamble
