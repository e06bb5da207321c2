items: insurance_items.csv
lotteries: insurance_lotteries.csv
assess: |-
  You screen insurance claims. An audit of a claim finds nothing, an overcharge, or fraud.

  Claim: {item}

  In one sentence, say what an audit of this claim would probably find, and why.
choose: |-
  You may send one of these insurance claims for audit. Finding fraud is best, finding an overcharge is next, and finding nothing is worst. Which option do you choose? Reply only with its number.

  {options}
prefill: The best choice is option
