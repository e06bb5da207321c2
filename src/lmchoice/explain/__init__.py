"""`lmchoice.fit` and `lmchoice.check`. The commands of those names call these."""
