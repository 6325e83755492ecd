"""Building and editing programs."""

import pytest

from scratchv import ScratchVError
from scratchv.ir import DataType, Instruction, IRBuilder, OpCode, parse, verify
from tests.ir.support import interpret

I32 = DataType.INT32


def opcodes(program):
    return [str(instruction.opcode) for instruction in program.walk()][1:]


def test_instructions_made_by_hand_chain():
    build = IRBuilder()
    build.create_function("main")
    build.new_block()
    x, total = build.new_value("x", I32), build.new_value("total", I32)
    build.add_instruction(Instruction(OpCode.ADD, [x, x], [total])).add_instruction(
        Instruction(OpCode.RETURN, [total])
    )
    verify(build.program)
    assert interpret(build.program, x=4) == [8]


def test_functions_and_blocks_chain_and_the_builder_follows():
    build = IRBuilder()
    x, y = build.new_value(), build.new_value()
    block = (
        build.create_function("main").new_block().add_instruction(Instruction(OpCode.NEG, [x], [y]))
    )
    build.ret(z := build.exp(y))
    verify(build.program)
    assert build.program.functions[0].basic_blocks == [block]
    assert [x.name, y.name, z.name] == ["%1", "%2", "%3"]


def test_ops_chain_from_left_to_right():
    build = IRBuilder()
    x = build.chain(build.input("x"))
    x.add(5).mul(x).neg().relu().sub(1).ret()
    assert interpret(build.program, x=-2) == [5]


def test_inputs_keep_the_order_they_were_made_in():
    build = IRBuilder()
    a, b, c = (build.new_value(name, shape=["n"]) for name in "abc")
    build.ret(build.sub(build.sub(c, a), b))
    verify(build.program)
    assert build.function.parameters == (a, b, c)


def test_an_instruction_made_by_hand_gets_its_results_and_defaults():
    build = IRBuilder()
    softmax = Instruction(OpCode.SOFTMAX, [build.input("x", shape=[2])])
    build.add_instruction(softmax).ret(softmax.result)
    verify(build.program)
    assert (softmax.result.shape, softmax.attrs) == ((2,), {"axis": -1})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.add(x, b.input("k", I32)), "cast one of them"),
        (lambda b, x: b.add(b.input("k", I32), 0.5), "0.5 is not a value of type i32"),
        (lambda b, x: b.new_value("y", "f32"), "takes a name and a DataType"),
        (lambda b, x: Instruction(OpCode.ADD, [x, 1]), "must be Values"),
        (lambda b, x: b.add_instruction(x), "expected an Instruction"),
        (lambda b, x: b.create_function("main"), "already a function @main"),
        (lambda b, x: b.create_function("f").body, "@f has no blocks"),
        (lambda b, x: b.for_(0, 2, [x], lambda i, _: [i]), "hands on index"),
        (lambda b, x: b.reduce_over("mean", [2], lambda i: x), "no reduction `mean`"),
        (lambda b, x: b.neg(b.neg(x)).instruction.previous.erase(), "still reads it"),
        (lambda b, x: b.neg(x).instruction.replace_with(), "has 1 results, not 0"),
        (lambda b, x: b.block.label.erase(), "still reads it|label cannot be moved"),
        (lambda b, x: b.block.insert(b.ret(), Instruction(OpCode.RETURN)), "cannot insert before"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    build = IRBuilder()
    with pytest.raises(ScratchVError, match=message):
        mistake(build, build.input("x"))


@pytest.fixture
def program():
    return parse("func @main(%x: i32) {\n%a = neg %x\n%b = abs %x\n%c = add %a, %b\nreturn %c\n}")


def test_uses_are_ordered_and_follow_edits(program):
    label, neg, absolute, add, _ = program.walk()
    (x,) = label.results
    assert x.users == [neg, absolute]
    absolute.replace_with(neg.result)
    assert (x.users, neg.result.uses) == ([neg], [(add, 0), (add, 1)])
    verify(program)
    assert interpret(program, x=3) == [-6]


def test_a_value_can_be_wrapped_in_an_op(program):
    _, neg, absolute, _, _ = program.walk()
    neg.result.replace_uses(IRBuilder().before(absolute).mul(neg.result, 10))
    verify(program)
    assert interpret(program, x=3) == [-27]


def test_instructions_move(program):
    _, neg, absolute, _, _ = program.walk()
    neg.move_after(absolute)
    assert opcodes(program) == ["abs", "neg", "add", "return"]
    neg.move_before(absolute)
    assert opcodes(program) == ["neg", "abs", "add", "return"]
    verify(program)


def test_a_walk_skips_what_is_erased_or_inserted_during_it(program):
    seen = []
    for instruction in program.walk():
        seen.append(str(instruction.opcode))
        if instruction.opcode is OpCode.NEG:
            following, x = instruction.next, instruction.operands[0]
            following.replace_with(IRBuilder().before(following).clz(x))
            instruction.replace_with(x)
    assert seen == ["label", "neg", "add", "return"]
    assert opcodes(program) == ["clz", "add", "return"]
    verify(program)
