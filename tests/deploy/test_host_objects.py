"""Models for C programs on hosts: symbolic sizes, threads, weight files, the hook, and CMake."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from scratchv.backends.exports import library
from scratchv.backends.exports.names import member_names
from scratchv.ir import DataType, IRBuilder
from scratchv.ir.expr import symbol
from tests.deploy.c_programs import STRICT
from tests.deploy.support import tool
from tests.deploy.test_object_file import AFFINE, compiled, running_sum, saved

EXAMPLE = Path(__file__).parents[2] / "examples" / "server"
WIDTH = 64


def projection():
    """Gives the first `keep` rows of `x[1:] @ w`, plus the number of runs so far."""
    build = IRBuilder()
    x, keep = build.input("x", shape=("class", WIDTH)), build.input("keep", DataType.INT32)
    runs, rows = build.add(build.input("runs"), 1), symbol("class")
    weights = build.constant(np.arange(WIDTH * WIDTH, dtype="f").reshape(WIDTH, WIDTH) % 7)
    y = build.add(build.matmul(build.narrow(x, 0, 1, rows - 1), weights), runs)
    build.ret(build.narrow(y, 0, 0, build.bind(keep, rows - 1)), runs)
    build.program.attrs["state"] = (np.array(0, "f"),)
    return build.program


CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"
#define EXPECT(test) if (!(test)) return printf("line %d: %s", __LINE__, #test), 0
enum { ROWS = 2000, WIDTH = 64 };
static char file[NET_WEIGHT_BYTES + 64] __attribute__((aligned(NET_WEIGHT_ALIGN)));
static char arena[4 << 20] __attribute__((aligned(NET_ARENA_ALIGN)));
static float x[ROWS][WIDTH], y[ROWS][WIDTH];
static int launches, last = -1, hooked, disorder;

static void backwards(void *pool, scratchv_job *job, void *data, size_t count) {
    *(int *)pool += count == NET_THREADS;
    while (count) job(data, --count);
}

void net_hook(int kernel) {
    disorder |= kernel != -1 && kernel != last + 1;
    hooked += kernel != -1;
    last = kernel;
}

static int measured(int64_t rows, net_shapes *shapes) {
    net_sizes sizes;
    sizes.class_ = rows;
    return net_measure(&sizes, shapes);
}

int main(void) {
    const char *names[] = NET_KERNEL_NAMES;
    net_context context = {file, 0, backwards, &launches};
    net_sizes sizes = {ROWS};
    net_shapes most, found;
    int32_t keep = ROWS - 2;
    size_t size = context.weight_bytes = fread(file, 1, sizeof file, fopen("net.weights", "rb"));
    EXPECT(size == NET_WEIGHT_BYTES && net_check_weights(file, size) == 0);
    EXPECT(net_check_weights(file, size - 1) == NET_TRUNCATED_WEIGHTS);
    EXPECT(net_check_weights(file, 0) == NET_TRUNCATED_WEIGHTS);
    EXPECT(net_check_weights(NULL, size) == NET_WRONG_WEIGHTS);
    EXPECT(net_check_weights(file + 8, size) == NET_MISALIGNED);
    for (size_t at = 0; at < size; at++) {
        int seal = at < 32 ? NET_WRONG_WEIGHTS : at >= size - 32 ? NET_TRUNCATED_WEIGHTS : 0;
        file[at] ^= 1 << at % 8;
        EXPECT(net_check_weights(file, size) == (seal ? seal : NET_DAMAGED_WEIGHTS));
        file[at] ^= 1 << at % 8;
    }

    EXPECT(measured(-1, &most) == NET_BAD_SIZES && most.arena_bytes == 0);
    EXPECT(measured((int64_t)1 << 58, &most) == NET_BAD_SIZES); /* its bytes wrap to 0 */
    EXPECT(measured(INT64_MIN, &most) == NET_BAD_SIZES);
    EXPECT(measured(0, &most) > 0 && strstr(net_message(measured(0, &most)), "too small"));
    EXPECT(measured(ROWS, &most) == 0 && most.input0_bytes == sizeof x);
    EXPECT(most.output0_shape[0] == ROWS - 1 && most.output0_bytes == sizeof y - sizeof y[0]);
    EXPECT(most.arena_bytes < (int64_t)sizeof arena);

    for (int row = 0; row < ROWS; row++) x[row][row % WIDTH] = row;
    memset(arena, 0xA5, sizeof arena);
    net_reset(arena);
#define RUN(arena, bytes, y) net_run(&context, &sizes, arena, bytes, x[0], &keep, y, &found)
    size_t bytes = most.arena_bytes;
    EXPECT(RUN(arena, bytes - 1, y[0]) == NET_SMALL_ARENA);
    EXPECT(RUN(NULL, bytes, y[0]) == NET_SMALL_ARENA);
    EXPECT(RUN(arena + 4, bytes, y[0]) == NET_MISALIGNED);
    EXPECT(RUN(arena, bytes, x[ROWS - 1]) == NET_OVERLAP);
    EXPECT(RUN(arena, bytes, (float *)(arena + bytes - 64)) == NET_OVERLAP);
    file[size - 1] ^= 1;
    EXPECT(RUN(arena, bytes, y[0]) == NET_TRUNCATED_WEIGHTS);
    file[size - 1] ^= 1;
    EXPECT(hooked == 0);

    for (int run = 1; run <= 2; run++, context.parallel_for = NULL) {
        EXPECT(RUN(arena, bytes, y[0]) == 0 && launches > 0);
        EXPECT(found.output0_shape[0] == keep && found.output0_bytes == keep * WIDTH * 4);
        for (int row = 1; row <= keep; row++)
            for (int c = 0; c < WIDTH; c++)
                EXPECT(y[row - 1][c] == row * ((row % WIDTH * WIDTH + c) % 7) + run);
        EXPECT(hooked == run * NET_KERNELS && last == -1 && !disorder);
    }
    for (; bytes < sizeof arena; bytes++) EXPECT(arena[bytes] == (char)0xA5);
    keep = ROWS;
    EXPECT(RUN(arena, SIZE_MAX, y[0]) > 0 && last == -1);
    EXPECT(names[NET_KERNELS - 1] && !names[NET_KERNELS]);
    return printf("fine"), 0;
}
"""


@pytest.mark.parametrize("emit", ["object", "c"])
def test_sizes_weights_threads_state_and_the_hook_together(cli, tmp_path, emit):
    flags = ["--threads", "3", "--weight-file", "--hook", "--emit", emit]
    report = compiled(cli, saved(tmp_path, "net.sv", projection()), tmp_path, *flags)
    assert report["arena_bytes"] is None
    assert report["weight_file_bytes"] == (tmp_path / "net.weights").stat().st_size
    saved(tmp_path, "main.c", CALLER)
    tool("gcc", "-std=c99", *STRICT, "main.c", f"net.{emit[0]}", cwd=tmp_path)
    assert tool(tmp_path / "a.out", cwd=tmp_path) == "fine"


def test_assembly_comes_with_its_header_and_takes_only_its_own_weights(cli, tmp_path):
    """The other file differs in one number, and not in its length."""
    flags = ["--weight-file", "--name", "net", "--emit"]
    compiled(cli, saved(tmp_path, "a.dsl", AFFINE), tmp_path, *flags, "asm")
    other = saved(tmp_path, "b.dsl", AFFINE.replace("6", "7"))
    compiled(cli, other, tmp_path / "other", *flags, "llvm")
    source = r"""
        #include <stdio.h>
        #include "net.h"
        static char file[NET_WEIGHT_BYTES] __attribute__((aligned(NET_WEIGHT_ALIGN)));
        static char arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ARENA_ALIGN)));
        int main(int count, char **paths) {
            while (--count) {
                float x[] = {1, 10}, y[3] = {0};
                net_context context = {file, fread(file, 1, sizeof file, fopen(*++paths, "rb"))};
                int status = net_run(&context, arena, x, y);
                printf("%d %g, ", status == NET_WRONG_WEIGHTS ? 99 : status, y[2]);
            }
        }"""
    saved(tmp_path, "main.c", source)
    tool("gcc", "main.c", "net.s", cwd=tmp_path)
    assert tool(tmp_path / "a.out", "net.weights", "other/net.weights", cwd=tmp_path) == (
        "0 63.5, 99 0, "
    )


def test_weights_that_no_linker_takes_are_sent_to_a_file(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "MOST_HELD_BYTES", 8)
    outcome = cli("compile", saved(tmp_path, "net.dsl", AFFINE), "-o", tmp_path / "out")
    assert (outcome.status, "--weight-file" in outcome.err) == (1, True)
    assert not (tmp_path / "out").exists()


def test_sizes_get_names_that_c_allows():
    assert member_names(["n", "int", "int_", "长", "宽", "_2"]) == [
        *("n", "int_", "int__", "size", "size_", "size2")
    ]


def test_the_list_of_what_was_read_suits_make(cli, tmp_path):
    model = saved(tmp_path, "my $net#.sv", running_sum())
    compiled(cli, model, tmp_path, "--emit", "graph", "--name", "net", "--depfile", tmp_path / "d")
    assert (tmp_path / "d").read_text() == f"{tmp_path}/net.sv: {tmp_path}/my\\ $$net\\#.sv\n"


def test_the_example_server_answers_at_any_length(tmp_path):
    compiler = Path(sysconfig.get_path("scripts"), "scratchv")
    folder = tmp_path / "a build"
    tool("cmake", "-S", EXAMPLE, "-B", folder, f"-DSCRATCHV_EXECUTABLE={compiler}")
    tool("cmake", "--build", folder)
    rng, weights = np.random.default_rng(0), folder / "scratchv/server/encoder.weights"
    requests = [rng.integers(0, 30000, length) for length in (1, 700, 5)]
    text = "".join(f"{' '.join(map(str, ids))}\n" for ids in requests) + "seven\n"
    done = subprocess.run([folder / "server", weights], input=text, capture_output=True, text=True)
    *answers, refusal = done.stdout.splitlines()
    assert (done.returncode, refusal) == (0, "error: expected token ids")
    for ids, answer in zip(requests, answers, strict=True):
        x = np.sin(np.outer(ids % 1000, np.arange(1, 33)))
        attention = np.exp(x @ x.T / 8)
        wanted = (attention / attention.sum(axis=1, keepdims=True) @ x).mean(axis=0)
        np.testing.assert_allclose(np.array(answer.split()[1:], float), wanted, atol=1e-5)
