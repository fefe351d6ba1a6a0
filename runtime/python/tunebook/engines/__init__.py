"""What an engine's plug-in is made of; docs/engines.md says how the two that ship use it.

A plug-in describes each step of a layer as a `Call`, asks at load whether it is worth taking, and at run time
keeps the engine's own kernel wherever the call is declined.
"""

from tunebook.engines._call import Call, is_forced, is_recording, register_op
from tunebook.engines._layers import Projection, Rotation, attention, experts, norm, project, rope
from tunebook.engines._probe import computes_the_same
from tunebook.engines._race import Pair, race
from tunebook.engines._summary import Left, NotFaster, Summary

__all__ = [
    "Call",
    "Left",
    "NotFaster",
    "Pair",
    "Projection",
    "Rotation",
    "Summary",
    "attention",
    "computes_the_same",
    "experts",
    "is_forced",
    "is_recording",
    "norm",
    "project",
    "race",
    "register_op",
    "rope",
]
