"""Refuses a program that names something missing, before anything runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Routine
from treadle.engine.tools.sql.parsing import parse_query
from treadle.grammars.errors import UsageError
from treadle.grammars.expressions import variables_in
from treadle.grammars.instructions import Assert, Call, Instruction, Loop, Read, Reference, Return, Write


@dataclass(frozen=True)
class Checker:
    """Checks that a program's variables, tools, routines and arguments exist, and fit where they are used."""

    title: str
    callables: Mapping[str, Tool | Routine]
    folders: Collection[str]

    def check(self, steps: Sequence[Instruction], given: Collection[str], path: str = "", body: bool = False) -> int:
        """Checks the steps, and returns how many instructions they hold, nested ones included. Raises UsageError."""
        known = dict.fromkeys(given, "an input")
        total = len(steps)
        for counter, step in enumerate(steps):
            try:
                self._names(step, known, counter)
            except ValueError as error:
                raise UsageError(f"{self.title}, step {path}{counter}: {error}") from None
            if isinstance(step, Loop):
                total += self.check(step.do, {*known, "item"}, f"{path}{counter}/", body=True)
            elif isinstance(step, Call) and step.do:
                total += self.check(step.do, {*step.with_, *["item"] * body}, f"{path}{counter}/")
            if not isinstance(step, Assert | Return) and step.into:
                known[step.into] = "" if isinstance(step, Write) else f"the result of step {path}{counter}"
        return total

    def _names(self, step: Instruction, known: Mapping[str, str], counter: int) -> None:
        used: list[str] = []
        if isinstance(step, Write | Assert | Return):
            used = variables_in(step.expr) if step.expr else []
        elif isinstance(step, Loop):
            used = [step.over]
        elif isinstance(step, Call):
            used = [*step.with_, *step.referred_variables]
            if step.name:
                self._arguments(step, step.name)
        elif isinstance(step, Read) and step.sql:
            query, spelled = parse_query(step.sql), {name.lower(): name for name in known}
            used = [*(spelled.get(name.lower(), name) for name in query.tables), *query.parameters]
        elif isinstance(step, Read):
            folder = step.source in self.folders and step.source not in known
            used = [step.source] * (not folder) + ([step.find.var] if isinstance(step.find, Reference) else [])
            if step.file and step.source in known:
                raise ValueError(f"`file` is for a granted folder, and {step.source} is a variable")
        for name in used:
            if name not in known:
                there = (
                    f"the variables here are {', '.join(list(known)[:20])}" if known else "there are no variables here"
                )
                raise ValueError(f"{name} is not a variable, and not available in the sandbox; {there}")
        if isinstance(step, Assert):
            if step.restart is not None and step.restart >= counter:
                raise ValueError(f"`restart` must name an earlier step, not {step.restart}")
        elif not isinstance(step, Return) and (holder := known.get(step.into or "")):
            raise ValueError(f"`into` would replace {step.into}, which is {holder}; choose another name")

    def _arguments(self, step: Call, name: str) -> None:
        if name not in self.callables:
            there = (
                f"there are {', '.join(self.callables)}" if self.callables else "grant one with --tools or --routines"
            )
            raise ValueError(f"there is no tool or routine named {name}; {there}")
        signature = self.callables[name].signature
        if missing := [key for key in signature.required if key not in step.args]:
            raise ValueError(f"{name} needs the argument {missing[0]}")
        closed = signature.arguments.schema.get("additionalProperties") is False
        for key, value in step.args.items():
            if closed and key not in signature.parameters:
                raise ValueError(f"{name} has no parameter {key}; it has {', '.join(signature.parameters) or 'none'}")
            if key in signature.parameters and key not in step.references:
                try:
                    signature.parameters[key].check(value)
                except ValueError as error:
                    raise ValueError(f"the argument {key} of {name}: {error}") from None
