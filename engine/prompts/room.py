"""How a prompt shares the model's context with its answer."""

from treadle.grammars.errors import StepError


def answer_room(context: int) -> int:
    """Tokens kept free for the model's output."""
    return min(2048, context // 4)


def full_context(what: str, needed: int, context: int) -> StepError:
    advice = "pass long text as an input, or raise --context"
    return StepError(
        f"the context is full: {what} need {needed} tokens of {context}; {advice}", retryable=False, limit=True
    )
