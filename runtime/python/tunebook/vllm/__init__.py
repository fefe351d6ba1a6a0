"""The plug-in that vLLM finds by its entry point; see docs/vllm.md.

TUNEBOOK_DB=app.db vllm serve MODEL
"""

import importlib
import logging
import os

logger = logging.getLogger("vllm.tunebook")

OLDEST, NEWEST = (0, 26), (0, 36)


def register() -> None:
    """Have vLLM hand over each model that it loads. Whatever goes wrong, the server starts."""
    if not os.environ.get("TUNEBOOK_DB"):
        return
    try:
        version = importlib.import_module("vllm").__version__
        if not OLDEST <= tuple(map(int, version.split(".")[:2])) <= NEWEST:
            raise RuntimeError(
                "it fits vLLM {}.{} to {}.{}, and this is {}".format(*OLDEST, *NEWEST, version)
            )
        importlib.import_module("tunebook.vllm._loading").install()
    except Exception as error:
        logger.warning("Tunebook stands aside: %s", error)
