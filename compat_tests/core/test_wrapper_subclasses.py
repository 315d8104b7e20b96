"""Subclasses that answer in __torch_dispatch__."""

import copy
import io

import pytest

import flowshim


def boxed_class(torch):
    name, seen = f"Boxed_{torch.__name__}", []

    class Boxed(torch.Tensor):
        def __new__(cls, inner, requires_grad=False):
            facts = dict(dtype=inner.dtype, device=inner.device, requires_grad=requires_grad)
            self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, strides=inner.stride(), **facts)
            self.inner = inner
            return self

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            seen.append(str(func))
            tree = torch.utils._pytree
            args, kwargs = tree.tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
            return tree.tree_map_only(torch.Tensor, cls, func(*args, **kwargs))

    Boxed.__qualname__, globals()[name] = name, Boxed
    return Boxed, seen


@pytest.mark.parametrize(
    "text",
    """x+1 x*x x.double() x.to(x.dtype) x.clone() x[1] x[:,1:] x[None,...,0] x[:,[2,0]] x[x.inner>2] x.narrow(1,1,2)
    x.t() x.max(0).values torch.cat([x,x.inner],1) x.flip([0]) x.unbind(1)[2] x.add_(2,alpha=2) x@x.inner.t()
    x.inner.index_select(1,Boxed(torch.tensor([1]))) x.t().contiguous() torch.ops.aten.neg.default(x)""".split(),
)
def test_the_class_is_shown_pytorchs_ops(same_as_torch, text):
    def run(torch):
        Boxed, seen = boxed_class(torch)
        result = eval(text, {"torch": torch, "Boxed": Boxed, "x": Boxed(torch.arange(6.0).reshape(2, 3))})
        return list(seen), result.inner, tuple(result.shape), str(result.dtype), result.is_contiguous()

    same_as_torch(run)


def test_it_is_copied_and_saved(same_as_torch):
    def run(torch):
        (Boxed, _), file = boxed_class(torch), io.BytesIO()
        x = Boxed(torch.arange(6.0).reshape(2, 3).t())
        torch.save(x, file)
        file.seek(0)
        twins = copy.deepcopy(x), torch.load(file, weights_only=False)
        x.inner.zero_()
        return [(type(twin) is Boxed, twin.inner, twin.stride()) for twin in twins]

    same_as_torch(run)


def test_a_gradient_of_the_wrapper_itself_is_refused():
    Boxed, _ = boxed_class(flowshim)
    with pytest.raises(NotImplementedError, match="gradient of a wrapper"):
        Boxed(flowshim.ones(2), requires_grad=True) * 2
