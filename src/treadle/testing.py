"""For testing routines, programs and tools without a model."""

from treadle.engine.llm.backends.scripted import ScriptedEngine, last_turn

__all__ = ["ScriptedEngine", "last_turn"]
