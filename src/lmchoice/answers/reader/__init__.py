"""The one reader of replies. It accepts what is known to be an answer, and never guesses."""

from lmchoice.answers.reader.extract import check_extract
from lmchoice.answers.reader.reading import MISSES, Miss, Reader, Reading, ReadingStep
from lmchoice.answers.reader.thoughts import without_thoughts

__all__ = [
    "MISSES",
    "Miss",
    "Reader",
    "Reading",
    "ReadingStep",
    "check_extract",
    "without_thoughts",
]
