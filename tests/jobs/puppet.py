"""Runs the Python that it is sent, a JSON string to a line. It knows nothing of gpukeeper."""

import ast
import json
import sys

names = {"MIB": 2**20, "GIB": 2**30}
# Not sys.stdin: a child forked by another thread closes that, and would wait for its lock for ever.
for line in open(sys.stdin.fileno(), closefd=False):  # noqa: SIM115
    code = ast.parse(json.loads(line))
    last = code.body.pop().value if isinstance(code.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(code, "<sent>", "exec"), names)
    print(json.dumps(eval(ast.unparse(last), names), default=str), flush=True)
