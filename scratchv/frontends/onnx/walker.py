"""Turning the nodes of a graph, its subgraphs and its functions into instructions."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
)

from scratchv.errors import IRError, ModelError, ScratchVError, UnsupportedError
from scratchv.frontends.common.ranks import RankDepends, Results, import_both_ranks
from scratchv.frontends.onnx.context import Context
from scratchv.frontends.onnx.functions import (
    find_schema,
    is_standard,
    opset_versions,
    plain_domain,
    standard_body,
)
from scratchv.frontends.onnx.node import Node, all_given
from scratchv.frontends.onnx.registry import Operator, find_operator
from scratchv.frontends.onnx.sequences import Item, as_tensor
from scratchv.frontends.onnx.structure import (
    captured_names,
    check_nesting,
    describe,
    given_names,
    in_order,
    names_read,
)
from scratchv.frontends.onnx.support import (
    function_key,
    is_custom,
    local_functions,
    why_unsupported,
)
from scratchv.frontends.onnx.tensors import Span
from scratchv.ir.custom import CUSTOM_OPS
from scratchv.ir.dtypes import DataType
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.types import Value


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    tensors: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the function's call
    depth: int = 0
    in_function: bool = False
    standard: bool = False  # in a body from the standard, whose nodes the user has never seen

    def find(self, name: str, role: str = "input") -> Item | None:
        try:
            return self.tensors[name] if name else None
        except KeyError:
            raise ModelError(
                f'the {role} "{name}" is dangling: no node, input or initializer provides it'
            ) from None


class Walker:
    def __init__(self, model: ModelProto, context: Context) -> None:
        self._model = model
        self._context = context
        self._build = context.build
        self._functions = local_functions(model)
        self._named: set[Value] = set(context.inputs)

    def run_model(self, inputs: Mapping[str, Value], weights: Mapping[int, Span]) -> list[Value]:
        scope = Scope(opset_versions(self._model.opset_import), ChainMap(dict(inputs)))
        return [
            as_tensor(self._build, x) for x in self._run_graph(self._model.graph, scope, weights)
        ]

    def _run_subgraph(
        self, outer: Scope, graph: GraphProto, arguments: Sequence[Item]
    ) -> list[Item]:
        names = [info.name for info in graph.input]
        stored = {tensor.name for tensor in graph.initializer}
        if len(names) < len(arguments) or not stored.issuperset(names[len(arguments) :]):
            raise ModelError(f"its subgraph has {len(names)} inputs, but is given {len(arguments)}")
        tensors = outer.tensors.new_child(dict(zip(names, arguments, strict=False)))
        return self._run_graph(graph, replace(outer, tensors=tensors, depth=outer.depth + 1), {})

    def _run_graph(
        self, graph: GraphProto, scope: Scope, weights: Mapping[int, Span]
    ) -> list[Item]:
        self._read_weights(graph, scope, weights)
        self._run_nodes(graph.node, given_names(graph), [o.name for o in graph.output], scope)
        outputs = [scope.find(info.name, "output") for info in graph.output]
        if None in outputs:
            raise ModelError("an output of the graph has no name")
        return [output for output in outputs if output]

    def _read_weights(self, graph: GraphProto, scope: Scope, weights: Mapping[int, Span]) -> None:
        reader, own = self._context.tensors, scope.tensors.maps[0]
        for position, tensor in enumerate(graph.initializer):
            if tensor.name not in own:
                value = self._build.constant(reader.read(tensor, weights.get(position)))
                self._define(tensor.name, value, scope)
        for sparse in graph.sparse_initializer:
            if (name := sparse.values.name) not in own:
                self._define(name, self._build.constant(reader.read_sparse(sparse)), scope)

    def _run_nodes(
        self, nodes: Sequence[NodeProto], given: set[str], wanted: Collection[str], scope: Scope
    ) -> None:
        check_nesting(scope.depth)
        pending, step = deque(in_order(list(nodes), given)), partial(self._step, scope)
        while pending:
            try:
                step(node := pending.popleft(), None)
                continue
            except RankDepends as depends:
                choice = depends
            joined = import_both_ranks(self._build, choice, node, pending, wanted, names_read, step)
            if joined is None:  # a run that finds the other rank is served by a variant
                with self._importing(node, scope):
                    self._take_outputs(node, self._assuming_rank(node, choice), scope)
            for name, value in (joined or {}).items():
                self._define(name, value, scope)

    def _step(
        self,
        scope: Scope,
        node: NodeProto,
        own: dict[str, Item | None] | None,
        results: Results | None = None,
    ) -> None:
        scope = scope if own is None else replace(scope, tensors=scope.tensors.new_child(own))
        with self._importing(node, scope):
            try:
                if results is None:
                    self._run_node(node, scope)
                else:
                    self._take_outputs(node, results(), scope)
            except RankDepends as choice:
                if own is None:
                    raise
                self._take_outputs(node, self._assuming_rank(node, choice), scope)

    def _assuming_rank(self, node: NodeProto, choice: RankDepends) -> Sequence[Item | None]:
        place = " ".join(node.output)
        holds = self._context.assume_rank(choice.condition, choice.subject, choice.usually, place)
        try:
            return choice.sides[not holds]()
        except RankDepends as another:
            return self._assuming_rank(node, another)

    @contextmanager
    def _importing(self, node: NodeProto, scope: Scope) -> Iterator[None]:
        """Gives the node as the origin of each instruction built, and of any error."""
        outer = self._build.origins
        callers = outer if scope.in_function else ()
        self._build.origins = outer if scope.standard else (describe(node), *callers)
        origin = self._build.origin
        try:
            yield
        except ScratchVError as error:
            raise _located(error, origin) from None
        except (ArithmeticError, LookupError, ValueError) as error:
            # Converters unpack shapes and lists as the operator's definition lays them out.
            misfit = f"its inputs and attributes do not fit the operator ({error})"
            raise _located(ModelError(misfit), origin) from error
        finally:
            self._build.origins = outer

    def _run_node(self, node: NodeProto, scope: Scope) -> None:
        inputs = [scope.find(name) for name in node.input]
        for name in captured_names(node):  # also those of a branch that will be folded away
            scope.find(name)
        while inputs and inputs[-1] is None:
            inputs.pop()
        self._take_outputs(node, self._convert(node, inputs, scope), scope)

    def _take_outputs(self, node: NodeProto, outputs: Sequence[Item | None], scope: Scope) -> None:
        for position, name in enumerate(node.output):
            item = outputs[position] if position < len(outputs) else None
            if name and item is None:
                raise ModelError(f'the operator has no output {position} to call "{name}"')
            if name and isinstance(item, Value):
                check_tensor_size(item.dtype, item.shape, f'the output "{name}"')
                self._define(name, self._build.shortened(item), scope)
            elif name:
                scope.tensors[name] = item

    def _define(self, name: str, value: Value, scope: Scope) -> None:
        scope.tensors[name] = value
        if value not in self._named and not scope.in_function:
            self._named.add(value)
            value.name = f"%{name}"

    def _convert(
        self, node: NodeProto, items: list[Item | None], scope: Scope
    ) -> Sequence[Item | None]:
        attributes = _attributes_of(node, scope)
        domain, op_type, _ = key = function_key(node)
        if key in self._functions:
            return self._inline(self._functions[key], items, attributes, scope)
        if scope.standard and (
            reason := why_unsupported(domain, op_type, scope.opsets.get(domain))
        ):
            raise UnsupportedError(f"in its definition, {reason}")
        opset = scope.opsets.get(domain, 1)
        inline = partial(self._inline_standard, scope)
        view = Node(
            node, opset, attributes, self._context, partial(self._run_subgraph, scope), inline
        )
        found = find_operator(domain, op_type)
        if found and found.any_items:
            found.check_inputs(items)
            return _apply(found, view, items)
        inputs = [as_tensor(self._build, item) if item else None for item in items]
        if is_custom(domain, op_type):
            settings = {name: view.plain(name) for name in attributes}
            return [CUSTOM_OPS[op_type](self._build, *all_given(inputs), **settings)]
        if found:
            found.check_inputs(inputs)
            convert = partial(_apply, found, view)
            return _in_float32(view, convert, inputs) if found.widen else convert(inputs)
        schema = find_schema(domain, op_type, opset)
        assert schema is not None
        # Where the results have types of their own, widening would lose which of them are narrow.
        one_type = len({each.type_str for each in (*schema.inputs[:1], *schema.outputs)}) == 1
        return (
            _in_float32(view, partial(inline, view), inputs) if one_type else inline(view, inputs)
        )

    def _inline_standard(
        self, scope: Scope, node: Node, inputs: list[Value | None]
    ) -> Sequence[Item | None]:
        domain = plain_domain(node.proto.domain)
        schema = find_schema(domain if is_standard(domain) else "", node.op_type, node.opset)
        assert schema is not None
        body = standard_body(schema, node.opset, node.proto, node.attributes, inputs)
        if body is None:  # some bodies exist only for static shapes
            node.fixed_sizes([size for x in inputs if x for size in x.shape], "each input's shape")
            raise ModelError("its attributes and input types do not fit the operator's definition")
        return self._inline(body, inputs, node.attributes, replace(scope, standard=True))

    def _inline(
        self,
        function: FunctionProto,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, AttributeProto],
        caller: Scope,
    ) -> list[Item | None]:
        if len(inputs) > len(function.input):
            raise ModelError(
                f"it has {len(inputs)} inputs, but takes at most {len(function.input)}"
            )
        tensors: dict[str, Item | None] = dict.fromkeys(function.input)
        tensors.update(zip(function.input, inputs, strict=False))
        scope = Scope(
            {**caller.opsets, **opset_versions(function.opset_import)},
            ChainMap(tensors),
            {**{default.name: default for default in function.attribute_proto}, **attributes},
            caller.depth + 1,
            in_function=True,
            standard=caller.standard,
        )
        self._run_nodes(function.node, set(function.input), function.output, scope)
        return [scope.tensors.get(name) for name in function.output]


def _attributes_of(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    """A reference to an attribute that the call left out leaves this one out too."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            found[attribute.name] = scope.attributes[attribute.ref_attr_name]
    return found


def _apply(operator: Operator, node: Node, inputs: Sequence[Item | None]) -> Sequence[Item | None]:
    results = operator.convert(node, *inputs)
    return [results] if isinstance(results, Item) else results


def _in_float32(
    node: Node,
    convert: Callable[[list[Value | None]], Sequence[Item | None]],
    inputs: list[Value | None],
) -> Sequence[Item | None]:
    """Widens 16-bit floats for an operator whose own counts and constants would not fit them."""
    declared = inputs[0].dtype if inputs and inputs[0] else None
    if declared is None or not declared.is_half:
        return convert(inputs)

    def recast(items: Sequence[Item | None], old: DataType, new: DataType) -> list[Value | None]:
        values = [as_tensor(node.build, item) if item else None for item in items]
        return [node.build.carry_as(v, new) if v and v.dtype is old else v for v in values]

    return recast(convert(recast(inputs, declared, DataType.FLOAT32)), DataType.FLOAT32, declared)


def _located(error: ScratchVError, origin: str) -> ScratchVError:
    """Names the innermost node, once. An instruction that breaks a rule is the model's fault."""
    if isinstance(error, IRError):
        error = ModelError(*error.args)
    if not str(error).startswith('node "'):
        error.args = (f"{origin}: {error}",)
    return error
