"""Writes the loop IR as CUDA."""

import re
from collections.abc import Iterator

from pysuper.codegen.loop_ir import nodes

WIDTH = 110
ONE_LINER = 100  # the longest that a block's header and its only line may be together
INDENT, CONTINUATION = "  ", "    "


def source_lines(block: nodes.Block) -> list[str]:
    """Of the body of a function."""
    return [piece for line in _lines(block) for piece in wrapped(INDENT + line)]


def _lines(item: nodes.Statement | nodes.Block) -> list[str]:
    if isinstance(item, nodes.Call):
        return _call(item)
    if isinstance(item, nodes.Statement):
        return [_statement(item)]
    inner = [line for each in item.items for line in _lines(each)]
    if nodes.is_group(item):
        return inner
    header = _header(item)
    if isinstance(item, nodes.Unrolled) and [type(each) for each in item.items] == [nodes.Unrolled]:
        return [f"{header} {inner[0]}", *inner[1:]]
    if isinstance(item, nodes.If | nodes.Unrolled) and len(inner) == 1 and len(header + inner[0]) < ONE_LINER:
        return [f"{header} {inner[0]}"]
    lines = [f"{header} {{" if header else "{", *(INDENT + line for line in inner), "}"]
    return [f"#pragma unroll {item.unroll}", *lines] if isinstance(item, nodes.For) else lines


def _header(block: nodes.Block) -> str:
    match block:
        case nodes.If(conditions=[]):
            return "else"
        case nodes.If():
            test = f"if ({' && '.join(block.conditions)})"
            return f"else {test}" if block.is_else else test
        case nodes.Unrolled():
            return f"PS_UNROLL({block.name}, {block.count})"
        case nodes.Peeled():
            return f"PS_UNROLL({block.flag}, 2)"
        case nodes.For(start=None, steps=[]):
            return f"while ({block.condition})"
        case nodes.For():
            start = _statement(block.start) if block.start else ";"
            return f"for ({start} {block.condition}; {', '.join(map(_assignment, block.steps))})"
    return ""


def _statement(statement: nodes.Statement) -> str:
    match statement:
        case nodes.Declare():
            return f"{statement.type} {statement.name}{''.join(f'[{size}]' for size in statement.shape)};"
        case nodes.Define():
            form = "{}{{{}}}" if statement.is_constructed else "{} = {}"
            return f"{statement.type} {', '.join(form.format(*each) for each in statement.values.items())};"
        case nodes.DeclareShared(allocation=tile):
            return f"constexpr int {tile.name} = {tile.offset};  // {tile.size} shared bytes"
        case nodes.Assign():
            return f"{_assignment(statement)};"
        case nodes.Exit():
            jump = "return" if statement.leaves == "kernel" else "continue"
            return f"if ({' && '.join(statement.conditions)}) {jump};"
        case nodes.Barrier(threads=None):
            return "__syncthreads();"
        case nodes.Barrier():
            return f"ps::sync_threads<{statement.threads}>();"
        case nodes.CommitCopies():
            return "ps::commit_copies();"
        case nodes.WaitCopies():
            return f"ps::wait_for_copies<{statement.in_flight}>();"
        case nodes.Comment():
            return f"// {statement.text}"
    raise TypeError(f"a pass must replace {type(statement).__name__}")


def _assignment(assign: nodes.Assign) -> str:
    if (assign.operator, assign.value) == ("+", "1"):
        return f"++{assign.target}"
    return f"{assign.target} {assign.operator}= {assign.value}"


def _call(call: nodes.Call) -> list[str]:
    if call.lines == "one":
        return [f"{call.function}({', '.join(call.arguments)});"]
    *leading, last = call.arguments
    lines = [*(f"{each}," for each in leading), f"{last});"]
    first = lines.pop(0) if call.lines == "hanging" else ""
    return [f"{call.function}({first}", *(CONTINUATION + line for line in lines)]


def wrapped(line: str) -> Iterator[str]:
    """A long line breaks between the arguments of its outermost call."""
    if len(line) <= WIDTH or "//" in line:
        yield line
        return
    continuation = " " * (len(line) - len(line.lstrip())) + CONTINUATION
    indent, start, last = "", 0, 0
    for end in [*_break_points(line), len(line)]:
        if last > start and len(indent) + end - start > WIDTH:
            yield indent + line[start:last].rstrip()
            indent, start = continuation, last
        last = end
    yield indent + line[start:]


def _break_points(line: str) -> list[int]:
    found, depth = [], 0
    for mark in re.finditer(r"[()]|[,;] (?![\w:]+>)| && ", line):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if len(mark[0]) > 1:
            found.append((depth, mark.end()))
    return [end for depth, end in found if depth == min(found)[0]]
