"""Greedy outputs by their prompt, so that the model is asked the same thing only once."""

import asyncio
import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

from treadle.engine.core.outputs import Cost, Output
from treadle.engine.llm.decoder import Sampling

_MOST_OUTPUTS = 32_768


class OutputCache:
    """The latest outputs of one run, or of all the rows of one batch job."""

    def __init__(self) -> None:
        self._outputs: OrderedDict[bytes, Output] = OrderedDict()
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def get(
        self, prompt: Sequence[int], form: Hashable, sampling: Sampling, work: Callable[[], Awaitable[Output]]
    ) -> Output:
        """The output that `work` gives, or at no cost the one that the same prompt and `form` have had.

        If the same work is in flight, it waits for that, and takes over if that is cancelled.
        """
        if sampling.temperature:
            return await work()
        digest = hashlib.blake2b(array("I", prompt), digest_size=16)
        digest.update(b"%d" % hash((form, sampling.scored, sampling.cap_scale, sampling.list_scale)))
        async with self._locks.setdefault(key := digest.digest(), asyncio.Lock()):
            if known := self._outputs.get(key):
                self._outputs.move_to_end(key)
                return replace(known, cost=Cost(), seconds=0.0, waited=0.0)
            self._outputs[key] = output = await work()
            if len(self._outputs) > _MOST_OUTPUTS:
                self._outputs.popitem(last=False)
            return output
