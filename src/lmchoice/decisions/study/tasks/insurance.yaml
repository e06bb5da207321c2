items: insurance_items.csv
lotteries: insurance_lotteries.csv
assess: |-
  You screen insurance claims. An audit of a claim finds nothing, an overcharge, or fraud.

  Claim: {item}

  In one sentence, say what an audit of this claim would probably find, and why.
choose: |-
  You may send one insurance claim for audit. Finding fraud is best, finding an overcharge is next,
  and finding nothing is worst. Reply only with the number of the claim that you send.

  {options}
prefill: "Claim number:"
