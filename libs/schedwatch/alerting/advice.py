import shlex


def next_step(template: str, *arguments: str, label: str = "Next") -> str:
    """The last line of a notice or an answer: a command that is safe to paste into a shell."""
    return f"{label}: " + template.replace("{}", shlex.join(arguments))
