"""torch.fx: the same nodes as PyTorch's, and modules that compute the same."""
# ruff: noqa: E501

from compat_tests.snippets import cases, check

MODEL = """
import math, operator
fx = __import__('importlib').import_module(torch.__name__ + '.fx')
class Net(nn.Module):
 def __init__(self):
  super().__init__()
  self.body, self.scale = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), nn.Parameter(R(4))
  self.register_buffer('shift', R(4))
 def forward(self, x, power=2):
  rows, columns = x.shape
  torch._assert(columns == 4, 'four columns')
  y = F.gelu(self.body(self.body(x)) * self.scale + self.shift) / math.sqrt(columns)
  return {'y': torch.cat([y, 2 - y[:, :2] * torch.ones(1)], dim=1).sum(1).to(torch.float64), 'z': (x.view(rows, -1) ** power, None)}
net = Net()
traced = fx.symbolic_trace(net)
""".strip().replace("\n", ";;")


@cases("""
[(node.op, node.name, [x.name for x in node.all_input_nodes]) for node in traced.graph.nodes], traced.state_dict()
x = G(3, 4);;y = traced(x, 3);;y, grad(y['y'].sum(), [x, net.scale]), fx.Interpreter(traced).run(x)
again = [copy.deepcopy(traced), pickle.loads(pickle.dumps(traced))];;net.scale.data.zero_();;[each(A(2, 4)) for each in (*again, traced)]
g = traced.graph;;for node in g.nodes:;; if node.target is F.gelu:;;  with g.inserting_after(node): new = g.call_function(torch.tanh, node.args);;  node.replace_all_uses_with(new);;g.eliminate_dead_code(), g.lint(), traced.recompile() and 0, traced(A(2, 4)), [x.name for x in g.nodes]
g = fx.Graph();;t = fx.proxy.GraphAppendingTracer(g);;x = fx.Proxy(g.placeholder('x'), t);;w = fx.Proxy(g.get_attr('a.w'), t);;g.output((2 ** -x @ w).node);;fx.GraphModule({'a.w': A(2, 2)}, g)(A(2))
__import__(fx.__name__ + '.passes.shape_prop');;fx.passes.shape_prop.ShapeProp(traced).propagate(A(2, 4));;[tuple(x.meta['tensor_meta'].shape) for x in traced.graph.nodes if x.op == 'call_module']
class Whole(fx.Tracer):;; def is_leaf_module(self, m, name): return True;;[x.target for x in Whole().trace(net).nodes if x.op == 'call_module']
fx.symbolic_trace(lambda x, up: x + 1 if up else x, concrete_args={'up': True})(A(2), True)
!fx.symbolic_trace(lambda x, up: x + 1 if up else x, concrete_args={'up': True})(A(2), False)
!fx.symbolic_trace(lambda x: x if x.sum() > 0 else -x)
!fx.symbolic_trace(lambda x: [row for row in x])
!traced(A(2, 3))
!traced.graph.erase_node(next(iter(traced.graph.nodes)))
""")
def test_program(program):
    check("!" * program.startswith("!") + MODEL + ";;" + program.removeprefix("!"))
