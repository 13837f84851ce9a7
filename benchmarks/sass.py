"""Follow one warp through a kernel's machine code for sm_90, without a GPU.

Integers and addresses are computed from the launch's own arguments, so each loop runs as often as it would. What is
loaded from memory is unknown, and so is everything computed from it.
"""

import collections
import re
import struct
import subprocess
import tempfile
from typing import NamedTuple

import numpy as np
import torch
import triton

LANES, SECTOR, WORD = 32, 32, 0xFFFFFFFF
FIRST_PARAMETER = 0x210
BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}  # an access must be aligned to its size
COMPARE = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal, "EQ": np.equal}
COMPARE |= {"NE": np.not_equal, "AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


class Instruction(NamedTuple):
    guard: str
    name: str
    flags: list[str]
    operands: list[str]


def cuobjdump(kernel, option: str) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, text=True, capture_output=True, check=True).stdout


def registers_and_spilled_bytes(kernel) -> tuple[int, int]:
    found = re.search(r"REG:(\d+) STACK:(\d+)", cuobjdump(kernel, "-res-usage"))
    return int(found[1]), int(found[2])


def instructions(kernel) -> list[Instruction]:
    lines = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@(\S+) )?([\w.]+)(.*?);", cuobjdump(kernel, "-sass"))
    return [
        Instruction(
            guard, name.split(".")[0], name.split(".")[1:], rest.replace(".reuse", "").replace(",", " ").split()
        )
        for guard, name, rest in lines
    ]


def parameters(kernel, arguments: dict) -> bytes:
    """The constant bank, as the launcher would fill it."""
    bank = bytes(FIRST_PARAMETER)
    for name, kinds in kernel.src.signature.items():
        pairs = zip(kinds, arguments[name], strict=True) if isinstance(kinds, tuple) else [(kinds, arguments[name])]
        for kind, value in pairs:
            if kind != "constexpr":
                packed = struct.pack(
                    "i" if kind == "i32" else "q", value.data_ptr() if torch.is_tensor(value) else value
                )
                bank += bytes(-len(bank) % len(packed)) + packed
    return bank + bytes(64)


def signed(word):
    return (word ^ 1 << 31) - (1 << 31)


def following(register: str, by: int = 1) -> str:
    """The upper half of a 64-bit operand."""
    if register.startswith("c["):
        return f"c[0x0][{int(register[7:-1], 16) + 4 * by:#x}]"
    return re.sub(r"\d+$", lambda number: str(int(number[0]) + by), register)


def is_predicate(operand: str) -> bool:
    return operand.lstrip("!U").startswith("P")


def truth_table(table: int, a, b, c):
    rows = [row for row in range(8) if table >> row & 1]  # they exclude each other, so a sum is their union
    return sum((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & WORD for row in rows)


class Warp:
    """Reading a value that is unknown raises `KeyError`."""

    def __init__(self, bank: bytes, program: tuple[int, ...]) -> None:
        self.values = {"RZ": 0, "URZ": 0, "SRZ": 0, "PT": 1, "UPT": 1, "SR_TID.X": np.arange(LANES)}
        self.values |= {f"R{number}": 0 for number in range(255)}  # a partial write reads what was there
        self.values |= {f"SR_CTAID.{axis}": number for axis, number in zip("XYZ", program, strict=False)}
        self.values |= {
            f"c[0x0][{4 * i:#x}]": word for i, word in enumerate(memoryview(bank[: len(bank) & ~3]).cast("I"))
        }
        self.executed: collections.Counter[str] = collections.Counter()
        self.sectors: dict[str, list[int]] = {"LDG": [], "STG": []}

    def __getitem__(self, operand: str):
        match operand[0]:
            case "-":  # with a 33rd bit, for the carry
                return (self[operand[1:]] ^ WORD) + 1
            case "~":
                return self[operand[1:]] ^ WORD
            case "!":
                return self[operand[1:]] ^ 1
            case "0" if operand.startswith("0x"):
                return int(operand, 16)
        return self.values[operand]

    def compute(self, name: str, flags: list[str], sources: list[str]) -> list:
        """What an instruction writes: its registers, and then its predicates."""
        if name in ("MOV", "S2R", "S2UR", "R2UR", "LDC", "CS2R", "LDL"):
            return [self[sources[0]], self[following(sources[0])] if "64" in flags or name == "CS2R" else 0]
        if name == "HFMA2" and sources[:2] == ["-RZ", "RZ"]:  # sets a constant
            return [int(np.float16([float(sources[3]), float(sources[2])]).view(np.uint32)[0])]
        a, b, c, d, e = [self[source] for source in sources] + [0] * (5 - len(sources))
        integer = (lambda word: word & WORD) if "U32" in flags else (lambda word: signed(word & WORD))
        match name:
            case "IMAD" if "WIDE" in flags or "HI" in flags:
                product = integer(a) * integer(b)
                low = (product & WORD) + c
                high = (product >> 32 & WORD) + self[following(sources[2])] + (low >> 32)
                return [low, high, high >> 32] if "WIDE" in flags else [high, high >> 32]
            case "IMAD":
                return [signed(a & WORD) * signed(b & WORD) + c + d]
            case "IADD3" | "VIADD":
                total = a + b + c + d + e
                return [total, (total >> 32 > 0) * 1, (total >> 32 > 1) * 1]
            case "LEA" if "HI" in flags:
                upper, shift, carry = (signed(a) >> 32, c, d) if "SX32" in flags else (c, d, e)
                total = ((upper << shift | a >> 32 - shift) & WORD) + b + carry
                return [total, total >> 32]
            case "LEA":
                total = (a << c & WORD) + b
                return [total, total >> 32]
            case "SHF":
                both = (signed(c) if "S32" in flags or "S64" in flags else c) << 32 | a
                return [(both << b if "L" in flags else both >> b) >> (32 if "HI" in flags else 0)]
            case "LOP3":
                return [result := truth_table(d, a, b, c), (result != 0) | e]
            case "PLOP3":
                return [truth_table(d, a, b, c) & 1, truth_table(e, a, b, c) & 1]
            case "ISETP":
                holds = COMPARE[flags[0]](integer(a), integer(b))
                if "EX" in flags:
                    holds = np.where(a & WORD == b & WORD, d, holds)
                join = COMPARE[flags[-2] if "EX" in flags else flags[-1]]
                return [join(holds * 1, c), join(1 - holds, c)]
            case "SEL":
                return [np.where(c, a, b)]
            case "VIMNMX":
                return [np.where(c, np.minimum(integer(a), integer(b)), np.maximum(integer(a), integer(b)))]
            case "VIADDMNMX":
                return [np.where(d, np.minimum(integer(a + b), integer(c)), np.maximum(integer(a + b), integer(c)))]
            case "SGXT":
                return [a & (1 << b) - 1 if "U32" in flags else signed(a << 32 - b & WORD) >> 32 - b]
            case "IABS":
                return [abs(integer(a))]
            case "PRMT":
                picks = [((c << 32 | a) >> 8 * (b >> 4 * i & 7) & 255, b >> 4 * i & 8) for i in range(4)]
                return [sum(((byte >> 7) * 255 if sign else byte) << 8 * i for i, (byte, sign) in enumerate(picks))]
            # These three divide integers.
            case "I2F":
                return [np.float32(integer(a)).view(np.uint32).astype(np.int64)]
            case "MUFU" if "RCP" in flags:
                return [(1 / np.uint32(a).view(np.float32)).view(np.uint32).astype(np.int64)]
            case "F2I":
                return [np.uint32(a).view(np.float32).astype(np.int64)]
        raise KeyError(name)

    def execute(self, guard: str, name: str, flags: list[str], operands: list[str]) -> None:
        name = name.removeprefix("U")  # the same, on registers that a warp shares
        if name == "STL":  # a spill
            self.values.pop(operands[0], None)
            if operands[1] in self.values:
                self.values[operands[0]] = self[operands[1]]
            return
        written = 1
        if operands and is_predicate(operands[0]):  # two predicates, or a predicate and a register
            written = 2
        elif name in ("IADD3", "LEA", "IMAD"):
            written += is_predicate(operands[1]) + (is_predicate(operands[1]) and is_predicate(operands[2]))
        targets = [each for each in operands[:written] if re.fullmatch(r"U?[RP](\d+|Z|T)", each)]
        targets.sort(key=is_predicate)
        words = 4 if "128" in flags else 2 if {"64", "WIDE"} & {*flags} or name == "CS2R" else 1
        if targets:
            targets[1:1] = [following(targets[0], by) for by in range(1, words)]
        try:
            results, active = self.compute(name, flags, operands[written:]), self[guard or "PT"]
        except KeyError:
            results, active = [], 0
        for number, target in enumerate(targets):
            if target.endswith(("Z", "T")):
                continue
            if number < len(results) and np.all(active):
                self.values[target] = results[number] & WORD
            elif number < len(results) and target in self.values:
                self.values[target] = np.where(active, results[number] & WORD, self.values[target])
            else:
                self.values.pop(target, None)

    def access(self, guard: str, name: str, flags: list[str], operands: list[str]) -> None:
        """Note how many sectors a load or a store touches. If its predicate is unknown, every thread takes part."""
        register, offset = re.search(r"\[(R\d+)\.64\+?(.*?)\]", "".join(operands)).groups()
        addresses = (self[following(register)] << 32 | self[register]) + int(offset or "0", 16)
        active = np.broadcast_to(self[guard] if guard.lstrip("!") in self.values else 1, LANES) > 0
        if (touched := np.broadcast_to(addresses, LANES)[active]).size:
            assert not np.any(touched % next((size for bits, size in BYTES.items() if bits in flags), 4))
            self.sectors[name].append(len(set(touched // SECTOR)))

    def run(self, code: list[Instruction]) -> "Warp":
        """An instruction counts even if its predicate is false, since it is issued all the same."""
        jumps = {at: int(each.operands[-1], 16) // 16 for at, each in enumerate(code) if each.name == "BRA"}
        loop_ends = [at for at, target in jumps.items() if target < at]
        at = 0
        while at < len(code):
            guard, name, flags, operands = code[at]
            self.executed[name] += 1
            if name in ("BRA", "EXIT"):
                target = jumps.get(at, len(code))
                try:
                    taken = all(np.all(self[each]) for each in (guard or "PT", *filter(is_predicate, operands)))
                except KeyError:
                    # The one loop that depends on the data is for NaN, and is skipped. Any other such code counts.
                    assert target > at, "a loop's trip count is unknown"
                    taken = any(at < end < target for end in loop_ends)
                at = target if taken else at + 1
                continue
            if name in self.sectors:
                self.access(guard, name, flags, operands)
            self.execute(guard, name, flags, operands)
            at += 1
        return self
