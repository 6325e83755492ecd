"""Plain words for the key lines of a dump."""

from __future__ import annotations

import re

from scratchv.anatomy import llvm_text
from scratchv.anatomy.dumps import mlir, ptx
from scratchv.anatomy.dumps.layouts import ALIAS, describe_layout, layout_aliases
from scratchv.anatomy.dumps.mma import MMA, explain_mma
from scratchv.anatomy.dumps.shared_memory import shared_buffers
from scratchv.anatomy.dumps.tiling import tilings
from scratchv.anatomy.listing import split_lines

_PROGRAM_ID = "Asks which program of the grid this is, and so which tile to work on."
_THREAD_ID = "Asks which thread this is. The layouts have become arithmetic on this number."
_GROUP_DOT = "Starts a product on the tensor cores, which read shared memory themselves."
_TMEM_DOT = "Starts a product whose sums stay in tensor memory, not in registers."
_DOT_WAIT = "Waits for products that were started earlier."

_OPS = {
    "tt.get_program_id": _PROGRAM_ID,
    "tt.make_range": "The indices 0, 1, 2 and so on within the tile, as one value.",
    "tt.addptr": "Adds offsets to pointers, element by element.",
    "tt.load": "Reads from global memory. A mask leaves out what is past the edge.",
    "tt.store": "Writes to global memory.",
    "tt.dot": "Multiplies two tiles and adds the product to a third.",
    "tt.dot_scaled": "Multiplies two tiles whose blocks of elements each have a scale.",
    "tt.reduce": "Folds a tile along an axis. The region combines two elements.",
    "tt.scan": "A running total along an axis. The region combines two elements.",
    "tt.atomic_rmw": "Updates global memory in a way that other programs cannot interrupt.",
    "scf.for": "A loop. Its `iter_args` are the values that each step hands to the next.",
    "ttg.async_copy_global_to_local": (
        "Starts copying a tile from global to shared memory, past the registers, and goes on."
    ),
    "ttg.async_commit_group": "Closes a group of copies, so that it can be waited for.",
    "ttg.async_wait": "Waits until at most `num` groups of copies are still under way.",
    "ttg.local_load": "Reads a tile from shared memory into the registers that will use it.",
    "ttg.local_store": "Writes a tile from registers to shared memory.",
    "ttg.convert_layout": "Deals the same elements to other threads, often by shared memory.",
    "ttg.warp_specialize": "Gives groups of warps different jobs, such as loading and multiplying.",
    "ttng.async_tma_copy_global_to_local": "Has the copy engine (TMA) fetch a whole tile.",
    "ttng.async_tma_copy_local_to_global": "Has the copy engine (TMA) write a whole tile.",
    "ttng.warp_group_dot": _GROUP_DOT,
    "ttng.dot_async": _GROUP_DOT,
    "ttng.warp_group_dot_wait": _DOT_WAIT,
    "ttng.dot_wait": _DOT_WAIT,
    "ttng.tc_gen5_mma": _TMEM_DOT,
    "ttng.tc_gen5_mma_scaled": _TMEM_DOT,
    "ttng.tmem_alloc": "Reserves tensor memory, which lies beside the tensor cores.",
    "ttng.tmem_load": "Reads sums from tensor memory into registers.",
    "ttng.wait_barrier": "Waits until a copy or a product reports that it is done.",
}

_INSTRUCTIONS = {
    r"cp\.async\.(ca|cg)": "Starts copying a few bytes from global to shared memory, and goes on.",
    r"cp\.async\.bulk\.tensor": "Has the copy engine (TMA) move a whole tile.",
    r"cp\.async\.commit": "Closes a group of copies, so that it can be waited for.",
    r"cp\.async\.wait": "Waits until all but the latest groups of copies have arrived.",
    r"ldmatrix": "A warp reads 8x8 matrices from shared memory, in the order that MMA wants.",
    r"stmatrix": "A warp writes 8x8 matrices to shared memory, from the order that MMA left.",
    r"ld\.global": "One thread reads its own elements. `.v2` and `.v4` read several at once.",
    r"st\.global": "One thread writes its own elements.",
    r"st\.shared": "Leaves values in shared memory for other threads.",
    r"ld\.shared": "Picks up values from shared memory.",
    r"shfl": "Swaps values between the threads of a warp, with no memory between.",
    r"bar(rier\d?)?\b": "Waits for the block's other threads, so that their writes can be read.",
    r"mbarrier\.try_wait": "Waits until a copy or a product reports that it is done.",
    r"wgmma\.fence": "Orders register accesses before the products. It multiplies nothing.",
    r"wgmma\.commit": "Closes a group of products. It multiplies nothing.",
    r"wgmma\.wait": "Waits for groups of products. It multiplies nothing.",
    r"tcgen05\.alloc": _OPS["ttng.tmem_alloc"],
    r"tcgen05\.ld": _OPS["ttng.tmem_load"],
    r"ex2": "A power of two, in hardware: exp(x) is 2^(x log2 e).",
}

_WORDS = {
    r"(%|sreg\.)ctaid\.": _PROGRAM_ID,
    r"(%|sreg\.)tid\.": _THREAD_ID,
    r"^\s*\.reg\s": "Declares virtual registers. `ptxas` fits them into real ones later.",
    r"^\s*\.reqntid\s": "The number of threads in a block: 32 for each warp.",
    r"^\s*\.target\s": "The generation of GPU that this code is for.",
}


def notes(text: str, stage: str) -> dict[int, str]:
    """By line index."""
    return _in_mlir(text) if stage in ("ttir", "ttgir") else _in_low_level(text, stage)


def _in_mlir(text: str) -> dict[int, str]:
    ops, aliases = mlir.read_ops(text), layout_aliases(text)
    found = {op.line: _OPS[op.kind] for op in ops if op.kind in _OPS}
    for index, line in enumerate(split_lines(text)):
        if (alias := ALIAS.match(line)) and alias[1] in aliases:
            found[index] = describe_layout(aliases[alias[1]])
    for buffer in shared_buffers(ops, aliases):
        size = f"{buffer.type.bytes:,} bytes of shared memory"
        found[buffer.first_line] = f"Reserves {size}: {buffer.describe()}."
    for tiling in tilings(ops, aliases):
        found[tiling.line] += f" {tiling.explain()}"
    return found


def _in_low_level(text: str, stage: str) -> dict[int, str]:
    if stage == "ptx":
        code = dict(enumerate(ptx.code_lines(text)))
    else:
        lines = split_lines(text)
        code = {index: lines[index] for index, _ in llvm_text.instructions(lines)}
    found = {
        index: note
        for pattern, note in _WORDS.items()
        for index, line in code.items()
        if re.search(pattern, line)
    }
    instructions = list(ptx.mnemonics(text))
    meanings = {name: _explain(name) for name in {name for _, name in instructions}}
    return found | {index: meanings[name] for index, name in instructions if meanings[name]}


def _explain(mnemonic: str) -> str:
    if MMA.match(mnemonic):
        return explain_mma(mnemonic)
    return next((note for start, note in _INSTRUCTIONS.items() if re.match(start, mnemonic)), "")
