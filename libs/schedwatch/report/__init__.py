"""The wording of answers: blocks of text that the commands, the pages and the debugger share. No I/O."""
