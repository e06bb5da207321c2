"""A `Question` put to a backend, for tests that build their own."""

from lmchoice.runner import one_question


def ask(backend, question, decodings, sampling=None):
    return one_question.ask(
        question, one_question.cells_for(backend, question, decodings, sampling)
    )
