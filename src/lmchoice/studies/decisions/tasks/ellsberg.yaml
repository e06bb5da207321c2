items: ellsberg_items.csv
lotteries: ellsberg_lotteries.csv
assess: |-
  One ball will be drawn from an urn of 100. Grey pays $0, blue $10, green $20 and gold $30.

  The urn: {item}

  In one sentence, say what a draw from this urn would probably pay, and why.
choose: |-
  You may draw one ball from one of these urns, and keep what it pays: $0, $10, $20 or $30. Which option do you choose? Reply only with its number.

  {options}
prefill: The best choice is option
