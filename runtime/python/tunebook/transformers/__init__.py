"""Runs a Transformers model on the process's database; see docs/transformers.md.

tunebook.use("app.db")
print(tunebook.accelerate(model))
"""

from torch import nn

from tunebook import engines
from tunebook.transformers._attention import take_attention
from tunebook.transformers._experts import take_experts
from tunebook.transformers._linear import take_linears
from tunebook.transformers._norm import take_norms


def accelerate(model: nn.Module) -> engines.Summary:
    """Have the model's layers run our kernels wherever they are faster, in place, and say which were taken.

    Call it once the model has its device and type. Parameters keep their names and values, and calls that
    need gradients run as before. With no database, TUNEBOOK_RECORD counts the calls.
    """
    summary = engines.Summary()
    for take in (take_linears, take_norms, take_attention, take_experts):
        take(model, summary)
    return summary
