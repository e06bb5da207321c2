"""Text that came from users or models, on its way to a terminal."""


def harmless(text: str) -> str:
    """Spell out control characters other than line breaks, so that none reaches the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
