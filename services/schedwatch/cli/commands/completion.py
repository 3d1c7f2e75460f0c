from typing import Literal

from schedwatch.cli.app import app


def completion(*, shell: Literal["bash", "zsh", "fish"]) -> int:
    print(app.generate_completion(shell=shell))
    if shell == "zsh":
        # The script defines this function, and does not bind it when it is sourced.
        print("compdef _cyclopts_schedwatch schedwatch")
    return 0
