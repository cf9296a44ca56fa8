"""Which stored files may run the code that they name: the user's own, and those they accepted.

As Jupyter does for notebooks, we keep a signature of each in the user's own folder. A file has two,
and either will do. One is of its place, so that its code may be edited. The other is of its code's
contents, so that it may be moved.
"""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from click import confirm, get_app_dir

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl._utils.text import printable

_granted = ContextVar("trust", default=False)
_unwritten: set[Path] = set()  # signatures that only this process knows


@contextmanager
def trusting(trust: bool) -> Iterator[None]:
    """With `trust`, whatever is opened within is accepted without a question, and for good."""
    token = _granted.set(trust or _granted.get())
    try:
        yield
    finally:
        _granted.reset(token)


def require(path: Path, names: Iterable[str], contents: object = None) -> None:
    """Asks or refuses, unless the file `path` may run the code `names`.

    `contents` is any further JSON that decides what that code does, such as its arguments.
    """
    names = _plain(names)
    if all(name in user_code.live for name in names):  # the user's own program has made those
        return
    known = any(mark in _unwritten or mark.exists() for mark in _signatures(path, names, contents))
    if not (known or _granted.get()):
        request = f"{path} is new to this account, and would run this code: {', '.join(names)}"
        if not _can_ask():
            raise MarlError(f"{request}. If you trust it, add --trust or trust=True, once")
        if not confirm(f"{printable(request)}\nDo you trust it?", err=True):
            raise MarlError(f"{path} was not trusted, so nothing was run")
    remember(path, names, contents)


def remember(path: Path, names: Iterable[str], contents: object = None) -> None:
    """Marks the file `path`, with the arguments that `require` will get, as the user's own."""
    if names := _plain(names):
        for mark in _signatures(path, names, contents):
            _unwritten.add(mark)
            with suppress(OSError):  # a home that cannot be written only means asking again
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
                _unwritten.remove(mark)


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def _plain(names: Iterable[str]) -> list[str]:
    return sorted({name.removeprefix(user_code.BATCHED) for name in names})


def _signatures(path: Path, names: list[str], contents: object) -> list[Path]:
    def portable(name: str) -> str:
        source = name.rpartition(":")[0] if user_code.split(name) else name
        if not source.endswith(".py"):
            return name
        return name.replace(source, user_code.digest(Path(source)) or source)

    facts = [str(path.resolve()), names], [sorted(map(portable, names)), contents]
    texts = (json.dumps(fact, sort_keys=True).encode() for fact in facts)
    folder = Path(get_app_dir("marl"), "trusted")
    return [folder / hashlib.sha256(text).hexdigest() for text in texts]
