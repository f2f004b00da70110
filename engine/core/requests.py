"""A request for a run, in the form that every interface shares."""

from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from treadle.engine.core.conversation import Conversation
from treadle.grammars.instructions import Closed, LabelSet, Name, Program
from treadle.grammars.reasoning import check_field


class RunRequest(Closed):
    """A task, a program, a question for a chain or a conversation, with its inputs and the type of its answer."""

    id: str | None = Field(None, min_length=1, max_length=200)
    task: str | None = None
    system: str | None = Field(None, exclude_if=not_)
    """Standing instructions for the model, after the runtime's. Unset, it leaves a stored request's hash as it was."""
    inputs: dict[Name, Any] = {}
    returns: Any = None
    evidence: bool = Field(False, exclude_if=not_)
    """Give each part of the answer an exact quote from the inputs."""
    files: dict[Name, str] = Field({}, exclude_if=not_)
    """For evidence, the name of the file that each input was read from."""
    mode: Literal["run", "reason"] = "run"
    program: Program | None = None
    limits: Any = None
    labels: dict[str, LabelSet] = {}
    fields: dict[Annotated[str, AfterValidator(check_field)], Any] = {}
    """The types of a chain's further fields."""
    temperature: float | None = Field(None, ge=0, le=2)
    conversation: Conversation | None = Field(None, exclude_if=not_)
    """In place of a task, the messages that the model is to reply to."""

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.conversation:
            if self.task or self.program or self.inputs or self.evidence:
                raise ValueError("a conversation takes no task, program, inputs or evidence")
        elif not (self.task and self.task.strip()) and not self.program:
            raise ValueError("give a question" if self.mode == "reason" else "give a task or a program")
        if self.mode == "reason" and (self.program or self.labels):
            raise ValueError("a chain takes neither a program nor labels")
        if self.mode == "run" and (self.fields or self.temperature is not None):
            raise ValueError("`fields` and `temperature` are for the mode `reason`")
        return self

    @property
    def title(self) -> str:
        if self.conversation:
            return self.conversation.title
        return self.task or (self.program and self.program.name) or "program"
