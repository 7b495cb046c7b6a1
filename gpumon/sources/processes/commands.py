"""A command line's short name. Arguments may hold secrets, so none but a script's name is kept."""

import re
from collections.abc import Sequence
from os.path import basename

MAX_LENGTH = 64
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_OTHER_INTERPRETER = re.compile(r"(ba|z|da)?sh|node|julia|Rscript|ruby|perl|luajit|lua|java")
_SCRIPT = re.compile(r".+\.(sh|[mc]?js|jl|R|r|rb|pl|lua|jar)")


def short_command(argv: Sequence[str]) -> str:
    # A program that has set its own title has everything in the first word.
    words = argv[0].split(maxsplit=1) if argv else []
    program = basename(words[0]).rstrip(":") if words else ""
    if _PYTHON.fullmatch(program):
        script = _python_script(argv[1:])
    elif _OTHER_INTERPRETER.fullmatch(program):
        first = next((word for word in argv[1:2] if word != "-jar"), "".join(argv[2:3]))
        script = first if _SCRIPT.fullmatch(first) and not first.startswith("-") else ""
    else:
        script = ""
    return f"{program} {basename(script)}".strip()[:MAX_LENGTH]


def _python_script(arguments: Sequence[str]) -> str:
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return word
        if word == "-":
            break
        # Short options can be run together, and the last one can have its value attached.
        if option := re.fullmatch(r"-[bBdEiIOPqRsSuvx]*([cmWX])(.*)|--check-hash.*", word, re.S):
            value = option[2] or next(words, "")
            if option[1] == "c":
                break
            if option[1] == "m":
                return value
    return ""
