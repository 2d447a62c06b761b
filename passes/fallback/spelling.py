"""Writes a problem's fallback as a function in ONNX's text format."""

from ckconv_ort.ops import DOMAIN, DOMAIN_VERSION, Problem
from ckconv_ort.ops.bodies import Argument, NodeOutput, Value, node


def function_text(op_type: str, problem: Problem, opset: int) -> str:
    types = {attribute.name: attribute.onnx_type for attribute in problem.op.all_attributes}
    types |= {name: _type_of(value) for name, value in problem.fallback_attributes().items()}
    outputs = dict(zip(_results(problem, opset), (y.name for y in problem.outputs), strict=True))
    names, lines, constants = dict(outputs), dict[Value, str](), dict[str, Value]()

    def declared_type(value: object) -> str | None:
        return types[value[1:]] if isinstance(value, str) and value.startswith("@") else None

    def attribute(name: str, value: object) -> str:
        kind = declared_type(value)
        return f"{name}: {kind} = {value}" if kind else f"{name} = {value}"

    def name_of(value: Argument) -> str:
        """Adds the lines that compute it, if they are not there yet."""
        if value is None or (isinstance(value, str) and not declared_type(value)):
            return value or '""'
        if isinstance(value, NodeOutput):
            return f"{name_of(value.first)}_{value.index}"
        if not isinstance(value, Value):
            data = {f"value_{declared_type(value) or _type_of(value)}": value}
            value = constants.setdefault(repr(value), node("Constant", **data))
        if value not in lines:
            arguments = ", ".join(map(name_of, value.arguments))
            attributes = ", ".join(attribute(*each) for each in value.attributes.items())
            head = f"{value.op_type} <{attributes}>" if attributes else value.op_type
            first = names.setdefault(value, f"v{len(lines)}")
            further = "".join(f", {first}_{index}" for index in range(1, value.output_count))
            lines[value] = f"{first}{further} = {head} ({arguments})"
        return names[value]

    inputs, results = ", ".join(x.name for x in problem.inputs), ", ".join(map(name_of, outputs))
    calls_ours = any(value.op_type.startswith(DOMAIN) for value in lines)
    imports = f'"": {opset}' + f', "{DOMAIN}": {DOMAIN_VERSION}' * calls_ours
    return f"""<domain: "{DOMAIN}", opset_import: [{imports}]>
        {op_type} <{", ".join(types)}> ({inputs}) => ({results}) {{ {" ".join(lines.values())} }}"""


def _results(problem: Problem, opset: int) -> list[Value]:
    """Where a CPU session runs the body, it ends in an Identity.

    The runtime drops that even at a graph's output, where it would keep a needless Cast as a copy.
    """
    results = problem.fallback(opset)
    return results if problem.op.has_cpu_kernel else [node("Identity", y) for y in results]


def _type_of(value: object) -> str:
    if isinstance(value, str):
        return "string"
    return "ints" if isinstance(value, list | tuple) else type(value).__name__
