// The Fourier transforms of fourier.py, on the parts of complex tensors and outside autograd.
#include "../kernels/fourier.h"

#include <cmath>

#include "ops.h"

namespace flowshim {
namespace {

Object transformed(Call& call) {
  Tensor x = call.reals(0);
  bool is_complex = call.flag(1), is_inverse = call.flag(4), is_halved = call.flag(5);
  Dims sizes = call.integers(2), dims = call.integers(3);
  double power = call.real(6);
  if (!call.require(!is_half(x.dtype) && sizes.size() > 0 && x.ndim() + 1 < kMaxDims)) return {};
  bool ends_real = is_halved && is_inverse;
  List<kernels::Transform> steps;
  List<Dims> shapes;
  Dims shape = x.shape.slice(0, x.ndim() - is_complex);
  // The real side, if there is one, is that of the last dimension.
  for (int step = 0, last = dims.size() - 1; step <= last; ++step) {
    int i = ends_real ? step : last - step, dim = dims[i];
    Lines lines = Lines::along(shape, dim, dim + 1);
    if (!kernels::can_transform(sizes[i], lines.count())) return {};
    shape[dim] = is_halved && !is_inverse && i == last ? sizes[i] / 2 + 1 : sizes[i];
    steps.push_back({lines.outer, sizes[i], lines.inner, lines.length, shape[dim], is_complex || step > 0,
                     !ends_real || i < last, is_inverse, step == last ? std::pow(sizes.product(), -power) : 1});
    shapes.push_back(steps.back().is_out_complex ? shape + Dims{2} : shape);
  }
  x = dense(x);
  for (size_t step = 0; step < steps.size(); ++step) {
    Tensor y = Tensor::empty(shapes[step], x.dtype);
    kernels::transform(y.data, x.data, x.dtype, steps[step]);
    x = y;
  }
  return call.result(x);
}

const Entries entries{{"_transformed", "parts is_complex size dims inverse is_halved power", transformed}};

}  // namespace
}  // namespace flowshim
