"""Text that goes round in circles."""

CIRCLING_TOKENS = 40


def is_circling(tokens: list[int], least: int = CIRCLING_TOKENS) -> bool:
    """Whether the tokens end in one phrase, repeated four times or more over at `least` so many tokens."""
    spans = ((period, max(4 * period, least)) for period in range(1, len(tokens) // 4 + 1))
    return any(
        span <= len(tokens) and tokens[-1] == tokens[-1 - period] and tokens[period - span :] == tokens[-span:-period]
        for period, span in spans
    )
