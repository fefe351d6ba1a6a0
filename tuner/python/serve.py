"""The Python end of tuner/support/python.hpp. Its argument is the text of a script that defines `answer`."""

import json
import os
import socket
import sys
import traceback
from typing import Any


def describe(error: BaseException) -> str:
    """Give the cause on one line, after the last place in a user's own files that it passed."""
    places = [
        f"{os.path.basename(frame.filename)}:{frame.lineno}: "
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", sys.prefix, sys.base_prefix))
    ]
    if not places and type(error) is ValueError:  # from the script itself
        return str(error)
    return f"{''.join(places[-1:])}error: {type(error).__name__}: {error}"


def main() -> None:
    stream = socket.socket(fileno=os.dup(0)).makefile("rwb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path = [folder for folder in sys.path if folder]  # not the folder that `tune` was started in
    sys.dont_write_bytecode = True
    script: dict[str, Any] = {"__name__": "tunebook_script"}
    exec(sys.argv.pop(), script)

    def receive() -> bytearray:
        size = stream.read(8)
        if len(size) < 8:
            os._exit(0)
        part = bytearray(int.from_bytes(size, "little"))
        stream.readinto(part)
        return part

    while True:
        request = json.loads(receive())
        given = [receive() for _ in range(request["blobs"])]
        try:
            body, blobs = script["answer"](request["body"], given)
            reply = {"body": body, "blobs": len(blobs)}
        except (Exception, SystemExit) as error:
            reply, blobs = {"error": describe(error)}, []
        for part in (json.dumps(reply).encode(), *blobs):
            stream.write(len(part).to_bytes(8, "little"))
            stream.write(part)
        stream.flush()


if __name__ == "__main__":
    main()
