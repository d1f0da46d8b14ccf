"""Fail if the modules of a crate import each other in a ring.

An import counts for the module that defines the item, so a `pub use` is no dependency. Folders are
also checked as wholes, beside their siblings.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^\s*(pub(?:\([\w ]+\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
NOT_CODE = re.compile(r"//[^\n]*|^#\[cfg\(test\)\]\nmod \w+ \{.*", re.MULTILINE | re.DOTALL)


def expand(tree: str) -> Iterator[Module]:
    """Turns `a::{b, c::{d, e}}` into its paths."""
    innermost = re.compile(r"([\w:]*)\{([^{}]*)\}")
    tree = re.sub(r"\s+as \w+|\s", "", tree)
    while "{" in tree:
        tree = innermost.sub(
            lambda group: ",".join(group[1] + part for part in group[2].split(",") if part), tree
        )
    return (tuple(part for part in path.split("::") if part != "self") for path in tree.split(","))


class Crate:
    """The source of one crate, by module."""

    def __init__(self, source: Path) -> None:
        self.code: dict[Module, str] = {}
        for path in source.rglob("*.rs"):
            parts = path.relative_to(source).with_suffix("").parts
            if parts[-1] not in ("main", "tests"):
                module = parts[:-1] if parts[-1] in ("lib", "mod") else parts
                self.code[module] = NOT_CODE.sub("", path.read_text())

    def definer(self, user: Module, path: Module) -> Module | None:
        """The module that defines what `path` names, or None for another crate's item."""
        if path[0] == "crate":
            module, path = user[:0], path[1:]
        elif path[0] == "super" or (*user, path[0]) in self.code:
            module = user
        else:
            return None
        for at, part in enumerate(path):
            if part == "super":
                module = module[:-1]
            elif (*module, part) in self.code:
                module = (*module, part)
            else:
                trees = [tree for _, tree in USE.findall(self.code[module])]
                imports = (one for tree in trees for one in expand(tree) if one != path)
                origin = next((one for one in imports if one[-1] == part), None)
                return self.definer(module, origin + path[at + 1 :]) if origin else module
        return module

    def imports(self) -> Iterator[tuple[Module, Module]]:
        for module, code in self.code.items():
            paths = [
                one for public, tree in USE.findall(code) if not public for one in expand(tree)
            ]
            paths += [tuple(path.split("::")) for path in INLINE_PATH.findall(USE.sub("", code))]
            for path in paths:
                definer = self.definer(module, path)
                if definer is not None and definer != module:
                    yield module, definer

    def ring(self) -> list[Module] | None:
        imports = list(self.imports())
        for depth in range(1, max(map(len, self.code)) + 1):
            graph: TopologicalSorter[Module] = TopologicalSorter()
            for user, definer in imports:
                if user[:depth] != definer[:depth]:
                    graph.add(user[:depth], definer[:depth])
            try:
                graph.prepare()
            except CycleError as error:
                return list(reversed(error.args[1]))
        return None


def main() -> None:
    sources = sorted(manifest.with_name("src") for manifest in Path("crates").rglob("Cargo.toml"))
    rings = {source: ring for source in sources if (ring := Crate(source).ring())}
    for source, ring in rings.items():
        print(f"{source}: {' -> '.join('::'.join(module) or 'crate' for module in ring)}")
    sys.exit(bool(rings))


if __name__ == "__main__":
    main()
