"""Runs AMD's pseudocode for all lanes at once. A branch narrows the lanes that are assigned to."""

import itertools
import re

import numpy as np
from sim.oracle import values
from sim.oracle.syntax import parse
from sim.oracle.values import CONSTANTS, FUNCTIONS, Value, where

_EVERYWHERE = np.ones((1, 1), bool)


def execute(code, inputs, manual):
    """Gives the variables that `code` assigns. An array is a dict by tuples of indices.

    `manual` has the instructions that the code may call as functions.
    """
    frame = _Frame(CONSTANTS | inputs, manual)
    with np.errstate(all="ignore"):
        frame.run(parse(code))
    return {name: frame.variables[name] for name in frame.assigned}


class _Frame:
    def __init__(self, variables, manual):
        self.variables, self.assigned = variables, set()
        self._manual = manual
        self._active = _EVERYWHERE
        self._result = None

    def run(self, block):
        for kind, *parts in block:
            if self._active.any():
                getattr(self, f"_{kind}")(*parts)

    def _evaluate(self, node):
        return getattr(self, f"_{node[0]}")(*node[1:])

    # Statements

    def _if(self, condition, then, otherwise):
        entering, taken = self._active, self._evaluate(condition).truth
        self._active = entering & taken
        self.run(then)
        after_then, self._active = self._active, entering & ~taken
        self.run(otherwise)
        self._active = self._active | after_then

    def _for(self, name, first, last, body):
        entering = self._active
        for index in range(self._evaluate(first).uniform, self._evaluate(last).uniform + 1):
            self.variables[name] = Value.of(index, "i32")
            self.run(body)
        self._active = entering

    def _break(self):
        self._active = ~_EVERYWHERE

    def _return(self, node):
        value = self._evaluate(node)
        self._result = where(self._active, value, self._result or value)
        self._active = ~_EVERYWHERE

    def _declare(self, name, type_, length):
        zero = Value.of(0, type_)
        self.variables.setdefault(name, {(i,): zero for i in range(length)} if length else zero)

    def _define(self, name, parameters, body):
        self.variables[name] = parameters, body

    def _assign(self, targets, node):
        value = self._evaluate(node)
        for target in targets:
            self._store(target, value)

    def _store(self, target, value):
        match target:
            case "name", name:
                old = self.variables.get(name, value)
                self.variables[name] = where(self._active, value.to(old.type), old)
                self.assigned.add(name)
            case "join", parts:
                for part in reversed(parts):
                    self._store(part, value)
                    value = Value(value.bits >> self._evaluate(part).width, value.type)
            case "field", base, type_:
                self._store_field(base, 0, value.to(type_))
            case "slice", base, highest, lowest:
                lowest, width = self._extent(highest, lowest)
                self._store_field(base, lowest, value.to(f"u{width}"))
            case "index", base, index if not self._is_element(target):
                self._store_field(base, self._evaluate(index).bits, value.to("u1"))
            case _:
                name, elements = self._elements(target)
                array = self.variables[name]
                for key, lanes in elements:
                    array[key] = where(lanes, value.to(array[key].type), array[key])
                self.assigned.add(name)

    def _store_field(self, base, lowest, part):
        variable = base
        while variable[0] != "name":
            variable = variable[1]
        self.variables.setdefault(variable[1], Value.of(0, "u64"))
        self._store(base, self._evaluate(base).with_field(lowest, part))

    # Arrays

    def _is_element(self, node):
        depth = 0
        while node[0] == "index":
            node, depth = node[1], depth + 1
        array = self.variables.get(node[1]) if node[0] == "name" else None
        return isinstance(array, dict) and depth == len(next(iter(array)))

    def _elements(self, node):
        """The array's name, and each key that active lanes ask for, with those lanes."""
        indices = []
        while node[0] == "index":
            indices.insert(0, self._evaluate(node[2]).bits)
            node = node[1]
        asked = []
        for key in itertools.product(*(set(index.flat) for index in indices)):
            lanes = self._active
            for index, wanted in zip(indices, key, strict=True):
                lanes = lanes & (index == wanted)
            if lanes.any():
                asked.append((key, lanes))
        return node[1], asked

    # Expressions

    def _number(self, number, type_):
        return Value.of(number, type_)

    def _name(self, name):
        return self.variables[name]

    def _field(self, base, type_):
        return self._evaluate(base).to(type_)

    _cast = _field

    def _extent(self, highest, lowest):
        highest, lowest = self._evaluate(highest).bits, self._evaluate(lowest).bits
        return lowest, Value.of(highest - lowest, "i32").uniform + 1

    def _slice(self, base, highest, lowest):
        value, (lowest, width) = self._evaluate(base), self._extent(highest, lowest)
        if width > 0:
            return value.field(lowest, width)
        return values.join([value.field(lowest - i, 1) for i in range(1 - width, -1, -1)])

    def _index(self, base, index):
        if not self._is_element(("index", base, index)):
            return self._evaluate(base).field(self._evaluate(index).bits, 1)
        name, elements = self._elements(("index", base, index))
        value = None
        for key, lanes in elements:
            element = self.variables[name][key]
            value = where(lanes, element, value or element)
        return value

    def _join(self, parts):
        return values.join([self._evaluate(part) for part in parts])

    def _unary(self, symbol, operand):
        return values.unary(symbol, self._evaluate(operand))

    def _binary(self, symbol, left, right):
        return values.binary(symbol, self._evaluate(left), self._evaluate(right))

    def _choice(self, condition, first, second):
        return where(self._evaluate(condition).truth, self._evaluate(first), self._evaluate(second))

    def _call(self, name, nodes):
        arguments = [self._evaluate(node) for node in nodes]
        if name in FUNCTIONS:
            return FUNCTIONS[name](*arguments)
        if conversion := re.fullmatch(r"\w+_to_([a-z]+\d+)", name):
            return values.convert(*arguments, conversion[1], self.variables["ROUND_MODE"].truth)
        if conversion := re.fullmatch(r"\w+_to_([a-z]+\d+)_scale", name):
            return values.convert_scaled(*arguments, conversion[1])
        if name in self.variables:
            parameters, body = self.variables[name]
            frame = _Frame(self.variables | dict(zip(parameters, arguments, strict=True)), None)
            frame.run(body)
            return frame._result
        entry = self._manual[name]
        inputs = {f"S{i}": argument.to("u64") for i, argument in enumerate(arguments)}
        outputs = execute(entry.code, inputs | {"D0": Value.of(0, "u64")}, self._manual)
        return outputs["D0"].to(entry.types["D0"])
