"""Random valid models with bodies, captures and functions. Every value is a float[2]."""

import itertools

from support.models import proto

FUNCTION_HEADER = '<domain: "local", opset_import: ["": 18, "local": 1]>'
UNARY, BINARY = ("Relu", "Neg", "Tanh", "Identity"), ("Add", "Sub", "Max")


def random_model(chance):
    counter = itertools.count()

    def block(visible, depth, callable_):
        """Statements, and the values that they make."""
        lines, made = [], []
        for _ in range(chance.randint(2, 7 - 2 * depth)):
            name, pool = f"v{next(counter)}", visible + made
            first, second = chance.choice(pool[-3:]), chance.choice(pool)
            kind = chance.choice(["unary", "unary", "binary", "binary", "constant", "call", "if", "loop"])
            label = chance.choice(["", f"[n_{name}]"])
            if kind == "constant":
                lines.append(f"{name} = Constant<value = float[2] {{{chance.random():.2f}, -1}}>()")
            elif kind == "call" and callable_:
                lines.append(f"{label} {name} = local.{chance.choice(callable_)}({first}, {second}, c)")
            elif kind == "if" and depth < 2:
                branches = []
                for branch in ("then_branch", "else_branch"):
                    inner, results = block(pool, depth + 1, callable_)
                    branches.append(f"{branch} = b () => (float[2] {results[-1]}) {{ {inner} }}")
                lines.append(f"{label} {name} = If(c) <{', '.join(branches)}>")
            elif kind == "loop" and depth < 2:
                inner, results = block([*pool, f"s{name}"], depth + 1, callable_)
                lines.append(f"""t{name} = Constant<value = int64 {{2}}>()
                    {label} {name} = Loop(t{name}, "", {first})
                    <body = b (int64 i{name}, bool k{name}, float[2] s{name})
                    => (bool g{name}, float[2] {results[-1]}) {{ g{name} = Identity(k{name}) {inner} }}>""")
            elif kind == "binary":
                lines.append(f"{label} {name} = {chance.choice(BINARY)}({first}, {second})")
            else:
                lines.append(f"{label} {name} = {chance.choice(UNARY)}({first})")
            made.append(name)
        return "\n".join(lines), made

    functions, names = [], []
    for name in ("Inner", "Outer"):
        lines, made = block(["a", "b"], 1, names[:])
        functions.append(f"{FUNCTION_HEADER} {name} (a, b, c) => ({made[-1]}) {{ {lines} }}")
        names.append(name)
    lines, made = block(["w", "x"], 0, names)
    outputs = ", ".join(f"float[2] {name}" for name in dict.fromkeys([made[-1], chance.choice(made)]))
    return proto(
        f"g (float[2] x, bool c) => ({outputs}) <float[2] w = {{1, -2}}> {{ {lines} }}\n"
        + "\n".join(functions)
    )
