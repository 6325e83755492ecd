"""ResNet-18 and MiniLM under `torch.compile(backend="scratchv")`, beside eager mode and Inductor.

    python benchmarks/pytorch.py [resnet18] [minilm] [--threads N] [--cpu-time] [--weights]

It needs the `torch` extra, `transformers`, and a C++ compiler for Inductor. MiniLM is downloaded,
and takes 128 tokens; ResNet-18 has seeded weights, and takes one 224x224 image. Inductor runs as it
comes, and with its weights frozen. Each time is the best of 10 rounds of 5 calls, and the rounds
take turns. `--cpu-time` is for one thread on a busy machine. `--weights` times the look for
changed weights instead, beside a whole call: as this host does it, as a host without
`userfaultfd` does, and with `trust_versions`.
"""

import argparse
import copy
import time
import timeit

import torch
import transformers

from scratchv.frontends.pytorch.weights import fingerprint


def resnet18():
    config = transformers.ResNetConfig(
        depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000
    )
    return transformers.ResNetForImageClassification(config), [torch.randn(1, 3, 224, 224)]


def minilm():
    ids = torch.randint(1000, 30000, (1, 128))
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return module, [ids, torch.ones_like(ids)]


MODELS = {make.__name__: make for make in (resnet18, minilm)}


def row(name, timer):
    torch.manual_seed(0)
    torch.compiler.reset()
    module, inputs = MODELS[name]()
    eager, plain, frozen = (copy.deepcopy(module.eval()) for _ in range(3))
    runners = [eager, torch.compile(plain), torch.compile(frozen, options={"freezing": True})]
    runners.append(torch.compile(module, backend="scratchv"))
    answers = []
    for runner in runners:
        # Freezing must be on while the module is traced, too.
        with torch._inductor.config.patch(freezing=runner is runners[2]):
            start = timer()
            answers.append(runner(*inputs)[0])
    first_call = timer() - start
    error = (answers[-1] - answers[0]).abs().max() / answers[0].abs().max()

    def milliseconds(runner):
        time.sleep(0.05)  # the last runner's threads spin for a while
        return timeit.timeit(lambda: runner(*inputs), number=5, timer=timer) / 5 * 1e3

    rounds = [[milliseconds(runner) for runner in runners] for _ in range(10)]
    *peers, ours = map(min, zip(*rounds, strict=True))
    cells = [f"{each:.1f} ms" for each in (*peers, ours)]
    cells += [f"{ours / min(peers[:2]):.2f}", f"{error:.0e}", f"{first_call:.0f} s"]
    return f"| {name} | {' | '.join(cells)} |"


def weights_row(name, timer):
    module, inputs = MODELS[name]()
    compiled = torch.compile(module.eval(), backend="scratchv")
    weights = [*module.parameters(), *module.buffers()]
    shared = [weight.clone().share_memory_() for weight in weights]  # which no system watches
    steps = (
        lambda: compiled(*inputs),
        lambda: [*map(fingerprint, weights)],
        lambda: [*map(fingerprint, shared)],
        lambda: [fingerprint(weight, trust_versions=True) for weight in shared],
    )
    best = (min(timeit.repeat(step, number=5, repeat=10, timer=timer)) for step in steps)
    return f"| {name} | {' | '.join(f'{each / 5 * 1e3:.2f} ms' for each in best)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--weights", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    heads = ["Eager", "Inductor", "Inductor, frozen", "ScratchV"]
    heads += ["Of the faster of the first two", "Error", "First call"]
    if arguments.weights:
        heads, row = ["A call", "The look", "By hashing", "By versions"], weights_row
    print(f"| Model | {' | '.join(heads)} |\n" + "|---" * (len(heads) + 1) + "|")
    with torch.no_grad():
        for name in arguments.models:
            print(row(name, time.process_time if arguments.cpu_time else time.perf_counter))
