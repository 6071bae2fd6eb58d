"""Runs the few PTX instructions that gather.ptx uses, one thread after another."""

import operator
import re

ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "mad": lambda a, b, c: a * b + c,
    "mov": int,
    "cvt": int,
    "cvta": int,
}


class Kernel:
    def __init__(self, text):
        text = re.sub(r"//.*", "", text)
        self.name, self.parameter, size, body = re.search(
            r"\.entry (\w+)\(\.param \.align 8 \.b8 (\w+)\[(\d+)\]\)\s*\{(.*)\}", text, re.S
        ).groups()
        self.parameter_bytes = int(size)
        self.labels, self.program = {}, []
        for statement in body.split(";")[:-1]:
            label, guard, opcode, operands = re.fullmatch(
                r"\s*(?:(\w+):)?\s*(?:@(%\w+))?\s*(\S+)(.*)", statement, re.S
            ).groups()
            if label:
                self.labels[label] = len(self.program)
            if opcode != ".reg":
                self.program.append((guard, opcode.split("."), re.findall(r"\[.*?\]|[%\w.]+", operands)))

    def launch(self, blocks, threads, parameter, memory):
        """`memory(address, nbytes)` gives a writable array of those bytes."""
        for block in range(blocks):
            for thread in range(threads):
                registers = {"%ctaid.x": block, "%nctaid.x": blocks, "%tid.x": thread, "%ntid.x": threads}
                self.run_thread({**registers, self.parameter: 0}, parameter, memory)

    def run_thread(self, registers, parameter, memory):
        def value(operand):
            return sum(int(term) if term.isdigit() else registers[term] for term in operand.split("+"))

        position = 0
        while True:
            guard, (name, *modifiers), operands = self.program[position]
            position += 1
            if guard and not registers[guard]:
                continue
            if name == "ret":
                return
            if name == "bra":
                position = self.labels[operands[0]]
            elif name == "setp":
                registers[operands[0]] = getattr(operator, modifiers[0])(*map(value, operands[1:]))
            elif name in ARITHMETIC:
                bits = 64 if "wide" in modifiers or "u64" in modifiers else 32
                registers[operands[0]] = ARITHMETIC[name](*map(value, operands[1:])) % 2**bits
            else:
                place, *lanes = operands if name == "st" else [operands[-1], *operands[:-1]]
                address, width = value(place[1:-1]), int(modifiers[-1][1:]) // 8
                nbytes = width * len(lanes)
                assert address % nbytes == 0, "misaligned address"
                cells = parameter[address:][:nbytes] if "param" in modifiers else memory(address, nbytes)
                if name == "st":
                    cells.view(f"<u{width}")[:] = [registers[lane] for lane in lanes]
                else:
                    registers.update(zip(lanes, cells.view(f"<u{width}").tolist(), strict=True))
