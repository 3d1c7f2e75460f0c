import shlex


def next_step(template: str, argument: str = "") -> str:
    """The last line of a notice or an answer: a command that is safe to paste into a shell."""
    return "Next: " + template.replace("{}", shlex.quote(argument))
