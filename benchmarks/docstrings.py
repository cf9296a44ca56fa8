"""The entries of docs/reference.md, as plain Markdown, from signatures and docstrings."""

import ast
import inspect
import re
import textwrap
from dataclasses import is_dataclass
from pkgutil import resolve_name

SECTION = re.compile(r"^(Args|Attributes|Example):\n", re.MULTILINE)
WIDTH = 80  # of a signature on one line


def entry(path: str, *members: str) -> str:
    """A function, or a class with its documented attributes and the `members` that are named."""
    node = definition(path)
    text, sections = read(node)
    if isinstance(node, ast.FunctionDef):
        described = items(sections["Args"])
        if list(described) != (names := list(inspect.signature(resolve_name(path)).parameters)):
            raise ValueError(f"the docstring of {path} should describe {', '.join(names)}")
        arguments = "\n".join(f"- `{name}`: {meaning}" for name, meaning in described.items())
        parts = [f"```py\n{signature(node, path)}\n```", text, arguments]
    else:
        if bases := [b for b in resolve_name(path).__bases__ if is_dataclass(b)]:  # its fields too
            node.body += ast.parse(inspect.getsource(bases[0])).body[0].body
        parts = [text, *_members(node, items(sections.get("Attributes", "")), members)]
    if "Example" in sections:
        parts.append(f"```python\n{sections['Example']}\n```")
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(node: ast.ClassDef, attributes: dict[str, str], names: tuple[str, ...]) -> list[str]:
    types = {n.target.id: n.annotation for n in node.body if isinstance(n, ast.AnnAssign)}
    functions = {n.name: n for n in node.body if isinstance(n, ast.FunctionDef)}
    rows = [f"- `{name}: {ast.unparse(types[name])}`. {text}" for name, text in attributes.items()]
    for name in names:
        function = functions[name]
        if "property" in map(ast.unparse, function.decorator_list):
            head = f"{name}: {ast.unparse(function.returns)}"
        else:
            head = signature(function, name, width=None)
        rows.append(f"- `{head}`. {' '.join(read(function)[0].split())}")
    return ["\n".join(rows)]


def definition(path: str) -> ast.FunctionDef | ast.ClassDef:
    """Types are read from the source, where they have their short names."""
    return ast.parse(inspect.getsource(resolve_name(path))).body[0]


def read(node: ast.FunctionDef | ast.ClassDef) -> tuple[str, dict[str, str]]:
    """The text of a docstring, and its sections by heading."""
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{node.name} is public, and has no docstring")
    text, *rest = SECTION.split(docstring)
    bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
    return text.strip(), dict(zip(rest[::2], bodies, strict=True))


def items(section: str) -> dict[str, str]:
    found = re.findall(r"^(\w+): (.*(?:\n .*)*)", section, re.MULTILINE)
    return {name: " ".join(meaning.split()) for name, meaning in found}


def signature(node: ast.FunctionDef, name: str, width: int | None = WIDTH) -> str:
    arguments = ast.unparse(node.args).replace("=", " = ").replace("'", '"')
    # Only a comma before a name and its type, or before a star, ends an argument.
    arguments = [a for a in re.split(r", (?=\w+: |\*)", arguments) if a != "self"]
    returns = ast.unparse(node.returns)
    line = f"{name}({', '.join(arguments)}) -> {returns}"
    if width is None or len(line) <= width:
        return line
    return "\n".join([f"{name}(", *(f"    {a}," for a in arguments), f") -> {returns}"])
