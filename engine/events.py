"""The public name of the events that `on_event` gets."""

from treadle.engine.core.events import *  # noqa: F403
