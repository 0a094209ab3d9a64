"""Rewrites source as it is loaded, so that its loops, counters and comparisons report to the dry run."""

import ast
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any

from ..guesses import is_users
from .watch import MOST_MILESTONES, Watch

# Among the builtins: the object that rewritten code calls.
HOOKS = "__npumem__"
ADDER = "__npumem_add__"
# The modules of libraries that may hold a training loop, or decide when it evaluates, saves and ends.
WITH_LOOPS = re.compile(
    r"(?!torch\.|npumem\.).*(train|loop|runner|engine|learner|callback|accelerator$|combined_loader)"
)
# Their source or bytecode is compiled by something else.
COMPILERS = re.compile("jit|vectorize|numba|triton")
ORDERINGS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def compiled(source: bytes, file: str, watch: Watch) -> CodeType:
    tree = _Rewriter(file, watch).visit(ast.parse(source, file))
    code: CodeType = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    return code


def start(watch: Watch) -> None:
    class Loader(SourceFileLoader):
        def get_code(self, _name: str) -> CodeType:
            return compiled(self.get_data(self.path), self.path, watch)

    class Finder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None, _target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path)
            if not (spec and spec.origin and type(spec.loader) is SourceFileLoader):
                return spec
            if is_users(spec.origin) or (WITH_LOOPS.match(name) and "-packages" in spec.origin):
                spec.loader = Loader(name, spec.origin)
            return spec

    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)


def _hook(name: str, *arguments: Any) -> ast.Call:
    nodes = [it if isinstance(it, ast.expr) else ast.Constant(it) for it in arguments]
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), nodes, [])


def _within(node: ast.AST, kinds: Any) -> list[Any]:
    """Those of its own scope."""
    found = [node] if isinstance(node, kinds) else []
    children = (child for child in ast.iter_child_nodes(node) if not isinstance(child, SCOPES))
    return found + [inner for child in children for inner in _within(child, kinds)]


def _is_path(node: ast.expr) -> bool:
    """Whether it can be evaluated again, with no effect."""
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_path(node.value))


def _is_remainder(node: ast.expr) -> bool:
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mod)
        and not isinstance(node.left, ast.Constant)
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, watch: Watch) -> None:
        self._file = file
        self._watch = watch
        self._scopes: list[Any] = []
        self._is_users = is_users(file)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """An annotation may be read as text."""
        node.value = node.value and self.visit(node.value)
        return node

    def _in_scope(self, node: Any) -> Any:
        if any(COMPILERS.search(ast.unparse(it)) for it in node.decorator_list):
            return node
        self._scopes.append(node)
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        return self._scopes.pop()

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _in_scope

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        # A generator's loop only hands items on.
        if not _within(node, (ast.Yield, ast.YieldFrom)):
            node.iter = ast.copy_location(_hook("loop", f"{self._file}:{node.lineno}", node.iter), node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.stmt:
        self.generic_visit(node)
        if node.orelse or _within(node, (ast.Yield, ast.YieldFrom)):
            return node
        ending = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []), node.test)
        turns = _hook("turns", f"{self._file}:{node.lineno}")
        return ast.copy_location(ast.For(ast.Name(ADDER, ast.Store()), turns, [ending, *node.body], []), node)

    def _watched(self, first: int, operands: list[ast.expr]) -> list[Any]:
        watched: list[ast.expr] = []
        for site, operand in enumerate(operands, first):
            if (
                isinstance(operand, ast.Call)
                and isinstance(operand.func, ast.Name)
                and operand.func.id == "len"
            ):
                self._watch.lengths.add(site)
            if isinstance(operand, ast.Constant):
                self._watch.operand(site, operand.value)
                watched.append(operand)
            else:
                watched.append(ast.copy_location(_hook("operand", site, self.visit(operand)), operand))
        return watched

    def _remainder(self, node: Any, wanted: list[ast.expr]) -> list[Any]:
        self._watch.remainders.add(first := self._watch.new_sites(3))
        node.left, node.right, *wanted = self._watched(first, [node.left, node.right, *wanted])
        return wanted

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        if not _is_remainder(node):
            return self.generic_visit(node)
        self._remainder(node, [])
        return node

    def _looked_up(self, key: ast.expr, table: ast.expr, is_index: bool) -> ast.expr:
        is_literal = isinstance(table, ast.List | ast.Tuple | ast.Set) and all(
            isinstance(it, ast.Constant) for it in table.elts
        )
        if (
            not (_is_path(key) or isinstance(key, ast.BinOp))
            or not (is_literal or _is_path(table))
            or not self._is_users
        ):
            return key
        site = self._watch.new_sites(2 * MOST_MILESTONES)
        return ast.copy_location(_hook("look_up", site, key, table, is_index), key)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.slice = self._looked_up(node.slice, node.value, is_index=True)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "get" and node.args:
            node.args[0] = self._looked_up(node.args[0], node.func.value, is_index=False)
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            self.generic_visit(node)
            node.left = self._looked_up(node.left, node.comparators[0], is_index=False)
            return node
        operands = [node.left, *node.comparators]
        has_text = any(
            isinstance(it, ast.Constant) and not isinstance(it.value, int | float) for it in operands
        )
        if has_text or not all(isinstance(op, ORDERINGS) for op in node.ops):
            return self.generic_visit(node)
        if _is_remainder(node.left) and len(node.ops) == 1:
            node.comparators = self._remainder(node.left, node.comparators)
        else:
            first = self._watch.new_sites(len(operands))
            self._watch.comparisons.update(range(first, first + len(node.ops)))
            node.left, *node.comparators = self._watched(first, operands)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return (
            self._counted(node, node.target)
            if isinstance(node.op, ast.Add | ast.Sub)
            else self.generic_visit(node)
        )

    def visit_Assign(self, node: ast.Assign) -> Any:
        value = node.value
        is_sum = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub)
        is_count = is_sum and ast.unparse(value.left) == ast.unparse(node.targets[0])  # type: ignore[attr-defined]
        return self._counted(node, node.targets[0]) if is_count else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        method = node.value.func if isinstance(node.value, ast.Call) else None
        self.generic_visit(node)
        if not (
            isinstance(method, ast.Attribute) and method.attr in ("append", "extend") and _is_path(method)
        ):
            return node
        counting = _hook("count_list", f"{self._file}:{node.lineno}", method.value)
        return [node, ast.copy_location(ast.Expr(counting), node)]

    def _counted(self, node: ast.stmt, target: ast.expr) -> list[Any]:
        """The statement, and one that makes its target known as a counter."""
        scope = self._scopes[-1] if self._scopes else None
        source = ""
        if isinstance(target, ast.Attribute) and _is_path(target):
            source = f"{HOOKS}.count_attribute({ast.unparse(target.value)}, {target.attr!r})"
        elif (
            isinstance(target, ast.Subscript)
            and _is_path(target.value)
            and isinstance(target.slice, ast.Constant)
        ):
            source = f"{HOOKS}.count_item({ast.unparse(target.value)}, {target.slice.value!r})"
        elif isinstance(target, ast.Name) and not isinstance(scope, ast.ClassDef):
            name = target.id
            is_global = scope is None or any(name in it.names for it in _within(scope, ast.Global))
            source = (
                f"def {ADDER}(__amount):\n"
                f" {'global' if is_global else 'nonlocal'} {name}\n"
                f" if __amount: {name} += __amount\n"
                f" return {name}\n"
                f"{HOOKS}.count_variable({(self._file, 0 if is_global else scope.lineno, name)!r}, {ADDER})"  # type: ignore[union-attr]
            )
        added = ast.parse(source)
        for part in ast.walk(added):
            ast.copy_location(part, node)
        return [self.generic_visit(node), *added.body]
