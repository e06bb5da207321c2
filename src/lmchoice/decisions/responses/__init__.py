"""The likelihood of choices and of probabilities, which every choice model shares."""
