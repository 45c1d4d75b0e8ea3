"""Accepts a plain table definition from a source, and nothing else."""

import re
from dataclasses import dataclass
from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.mysql import MySQL
from sqlglot.tokenizer_core import Token, TokenType

from sync.errors import Divergence
from xchain.core.errors import one_line

MAX_TABLES, MAX_CHARACTERS, MAX_SCHEMA_CHARACTERS = 1000, 2**17, 2**20
_NODES_PER_TOKEN = 4  # the parser backtracks, so nested calls would take time that doubles with each
_NAME = re.compile(r"\w{1,64}", re.ASCII)
# No subquery, no variable, and no function that reads a file, a sequence or another table.
_NODES = """
    Schema Table Identifier Column ColumnDef ColumnConstraint ColumnPrefix DataType DataTypeParam Ordered Var
    AutoIncrementColumnConstraint CharacterSetColumnConstraint CheckColumnConstraint CollateColumnConstraint
    CommentColumnConstraint ComputedColumnConstraint DefaultColumnConstraint IndexColumnConstraint
    NotNullColumnConstraint OnUpdateColumnConstraint PrimaryKeyColumnConstraint UniqueColumnConstraint
    ZeroFillColumnConstraint Constraint ForeignKey IndexConstraintOption IndexParameters PrimaryKey Reference Literal
    Null Boolean BitString HexString Neg Paren Add Sub Mul Div Mod And Or Not EQ NEQ NullSafeEQ GT GTE LT LTE Is In
    Between Case If Coalesce Nullif Cast Collate Concat ConcatWs Lower Upper Left Substring Length Least Greatest MD5
    SHA2 Unhex CurrentTimestamp
"""
_ALLOWED = frozenset(_NODES.split())
_OPTIONS = {
    exp.CharacterSetProperty: "DEFAULT CHARSET",
    exp.CollateProperty: "COLLATE",
    exp.RowFormatProperty: "ROW_FORMAT",
}
_DROPPED = (exp.EngineProperty, exp.AutoIncrementProperty, exp.SchemaCommentProperty)


@dataclass(frozen=True)
class Definition:
    name: str
    columns: dict[str, str]  # name: its clause
    types: dict[str, str]
    constraints: list[str]
    keys: list[str]  # the indexes that can be built after the rows are in
    options: str

    def create(self, *, keys: bool = True) -> str:
        clauses = [*self.columns.values(), *self.constraints, *(self.keys if keys else ())]
        return f"CREATE TABLE `{self.name}` ({', '.join(clauses)}) ENGINE=InnoDB {self.options}"

    def add(self, clauses: list[str]) -> str:
        return f"ALTER TABLE `{self.name}` " + ", ".join(f"ADD {clause}" for clause in clauses)


class _NotPlain(Exception):
    pass


def parse_all(tables: object, skip: tuple[str, ...] = ()) -> dict[str, Definition]:
    if not isinstance(tables, dict) or len(tables) > MAX_TABLES:
        raise Divergence("schema-apply-failed", -1, f"its schema is not an object of at most {MAX_TABLES} tables")
    if sum(len(text) for text in tables.values() if isinstance(text, str)) > MAX_SCHEMA_CHARACTERS:
        raise Divergence("schema-apply-failed", -1, f"its schema has more than {MAX_SCHEMA_CHARACTERS} characters")
    return {name: parse(name, text) for name, text in tables.items() if name not in skip}


def parse(name: str, text: object) -> Definition:
    try:
        if not (_NAME.fullmatch(name) and isinstance(text, str) and len(text) <= MAX_CHARACTERS):
            raise _NotPlain(f"it needs a plain name, and at most {MAX_CHARACTERS} characters")
        return _parse(name, text)
    except Exception as error:  # on odd text the parser also raises TypeError and the like
        cause = f"the definition of {one_line(name, 64)} is not a plain table: {one_line(error, 150)}"
        raise Divergence("schema-apply-failed", -1, cause) from None


def _parse(name: str, text: str) -> Definition:
    dialect = MySQL()
    tokens = dialect.tokenize(text)
    edges = [-1, *(edge for token in tokens for edge in (token.start, token.end)), len(text)]
    # MariaDB runs what stands in /*! */, and the parser would not see it.
    if any(text[end + 1 : start].strip() for end, start in zip(edges[::2], edges[1::2], strict=True)):
        raise _NotPlain("it has a comment")
    kinds = [token.token_type for token in tokens]
    if (
        kinds[:2] != [TokenType.CREATE, TokenType.TABLE]
        or kinds[3:4] != [TokenType.L_PAREN]
        or TokenType.SEMICOLON in kinds
    ):
        raise _NotPlain("it is not one CREATE TABLE statement")
    [tree] = dialect.parser(max_nodes=_NODES_PER_TOKEN * len(tokens)).parse(tokens, text)
    if not (isinstance(tree, exp.Create) and isinstance(tree.this, exp.Schema)) or tree.expression:
        raise _NotPlain("it is more than a list of columns and keys")
    if tree.this.this.name != name:
        raise _NotPlain("it names another table")
    for node in tree.this.walk():
        _check(node)
    items, clauses = tree.this.expressions, _clauses(text, tokens[3:])
    if len(items) != len(clauses):
        raise _NotPlain("its clauses cannot be told apart")
    definition = Definition(name, {}, {}, [], [], _options(tree))
    needs_keys = tree.find(exp.ForeignKey) or (
        tree.find(exp.AutoIncrementColumnConstraint) and not _automatic_key(tree)
    )
    # Without a primary key, InnoDB orders the rows by a unique one.
    later = (exp.IndexColumnConstraint, *[exp.UniqueColumnConstraint] * bool(tree.find(exp.PrimaryKey)))
    for item, clause in zip(items, clauses, strict=True):
        if isinstance(item, exp.ColumnDef) and item.kind and item.name not in definition.columns:
            definition.columns[item.name], definition.types[item.name] = clause, _type(item.kind)
        elif isinstance(item, later) and not (needs_keys or item.args.get("kind")):
            definition.keys.append(clause)
        else:
            definition.constraints.append(clause)
    return definition


def _type(kind: exp.DataType) -> str:
    return kind.this.name if kind.is_type(*exp.DataType.INTEGER_TYPES) else kind.sql()


def _automatic_key(tree: exp.Create) -> bool:
    primary = tree.find(exp.PrimaryKey)
    automatic = next(
        column for column in tree.find_all(exp.ColumnDef) if column.find(exp.AutoIncrementColumnConstraint)
    )
    return bool(primary and primary.expressions and primary.expressions[0].name == automatic.name)


def _check(node: exp.Expr) -> None:
    if isinstance(node, exp.Anonymous) and node.name.lower() == "json_valid":
        return
    if type(node).__name__ not in _ALLOWED:
        raise _NotPlain(f"it uses {node.sql('mysql')}")
    if isinstance(node, exp.Identifier) and not _NAME.fullmatch(node.name):
        raise _NotPlain(f"{node.name!r} is not a plain name")
    if isinstance(node, exp.Table | exp.Column) and len(node.parts) > 1:
        raise _NotPlain("it names another database")
    if isinstance(node, exp.CurrentTimestamp) and node.find_ancestor(exp.ComputedColumnConstraint):
        raise _NotPlain("a generated column changes with time")


def _clauses(text: str, tokens: list[Token]) -> list[str]:
    """The source's own words between the commas, since the parser would print some types differently."""
    cuts, depth = [], 0
    for token in tokens:
        step = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0)
        if (depth, step) in ((0, 1), (1, -1)) or (depth == 1 and token.token_type == TokenType.COMMA):
            cuts.append(token.start)
        if not (depth := depth + step):
            break
    return [text[start + 1 : end].strip() for start, end in pairwise(cuts)]


def _options(tree: exp.Create) -> str:
    kept = []
    for option in tree.args["properties"].expressions if tree.args.get("properties") else ():
        if isinstance(option, exp.EngineProperty) and option.name.lower() not in ("innodb", "myisam", "aria"):
            raise _NotPlain(f"its engine is {option.name}")
        if type(option) in _OPTIONS and _NAME.fullmatch(option.name):
            kept.append(f"{_OPTIONS[type(option)]}={option.name}")
        elif not isinstance(option, _DROPPED):
            raise _NotPlain(f"it has the option {option.sql('mysql')}")
    return " ".join(kept)
