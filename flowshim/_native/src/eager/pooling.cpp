// Pooling, in one to three dimensions.
#include "../kernels/pooling.h"

#include "mixing.h"

namespace flowshim {

using kernels::Mixture;
using kernels::PoolAxis;

namespace {

using Axes = List<PoolAxis>;

Tensor image(Call& call, int rank) {
  Tensor x = call.reals(0);
  call.require((x.ndim() == rank + 1 || x.ndim() == rank + 2) && x.shape.product(x.ndim() - rank, x.ndim()) < 1 << 30);
  return x;
}

// Reads kernel_size, stride and padding, which are arguments 1 to 3.
Axes windows(Call& call, const Tensor& x, const Dims& dilation, bool ceil_mode) {
  int rank = dilation.size();
  Dims kernel = call.integers(1, rank), stride = call.has(2) ? call.integers(2, rank) : kernel,
       padding = call.integers(3, rank);
  Axes axes;
  for (int d = 0; d < rank && !call.declined(); ++d) {
    int64_t in = x.shape[x.ndim() - rank + d], room = in + 2 * padding[d] - dilation[d] * (kernel[d] - 1) - 1;
    if (!call.require(kernel[d] > 0 && stride[d] > 0 && dilation[d] > 0 && dilation[d] <= in &&
                      padding[d] <= kernel[d] / 2 && room >= 0))
      break;
    int64_t out = (ceil_mode ? divide_up(room, stride[d]) : room / stride[d]) + 1;
    if (ceil_mode && (out - 1) * stride[d] >= in + padding[d]) --out;  // a window may not start in the right padding
    axes.push_back({in, out, kernel[d], stride[d], padding[d], dilation[d]});
  }
  return axes;
}

Axes bins(const Dims& shape, const Dims& sizes) {
  Axes axes;
  for (int d = 0; d < sizes.size(); ++d) axes.push_back({shape[shape.size() - sizes.size() + d], sizes[d], 0, 0, 0, 1});
  return axes;
}

// Argument 1.
Dims output_size(Call& call, int rank) {
  Dims sizes = call.integers(1, rank);
  call.require(call.is_number(1) || call.integers(1).size() == rank);
  for (int64_t size : sizes) call.require(size > 0 && size < 1 << 20);
  return sizes;
}

Object maxima(Call& call, const Tensor& x, Axes axes, bool with_indices) {
  if (call.declined()) return {};
  Dims shape = x.shape.slice(0, x.ndim() - axes.size());
  int64_t planes = shape.product();
  for (const PoolAxis& axis : axes) shape.push_back(axis.out);
  axes.insert(axes.begin(), 3 - axes.size(), {1, 1, 1, 1, 0, 1});
  kernels::Pooling pool{planes, axes[1], axes[2], axes[0]};
  Tensor values = wide(x), y = Tensor::empty(shape, values.dtype);
  Tensor positions = call.is_tracked() || with_indices ? Tensor::empty(shape, DType::kInt32) : Tensor();
  with_real_type(y.dtype, [&](auto zero) {
    using T = decltype(zero);
    kernels::max_pool(y.as<T>(), positions.as<int32_t>(), values.as<T>(), pool);
  });
  y = converted(y, x.dtype);
  if (call.is_tracked()) {
    call.record_kernel("MaxPoolBackward", Keeps::kInputs, {&y},
                       [x = Saved(x), positions = Saved(positions), pool](Backward& pass) {
                         Tensor grad = wide(pass.grad());
                         kernels::max_pool_backward(gradient_for(pass, 0, x.get().shape, grad.dtype), grad.data,
                                                    positions.get().as<int32_t>(), pool);
                       });
  }
  if (!with_indices) return call.result(y);
  Tensor indices = converted(positions, DType::kInt64);
  return call.results({&y, &indices});
}

// The flag `return_indices`. A second run, for a recorded pass, has no use for them.
bool wants_indices(Call& call, int i) {
  bool wants = call.flag(i);
  call.replace(i, Py_False);
  return wants;
}

template <int kRank>
Object max_pool(Call& call) {
  Tensor x = image(call, kRank);
  bool with_indices = wants_indices(call, 6);
  if (!call.require(kRank > 1 || has_usual_strides(x))) return {};
  return maxima(call, x, windows(call, x, call.integers(4, kRank), call.flag(5)), with_indices);
}

template <int kRank>
Object adaptive_max_pool(Call& call) {
  Tensor x = image(call, kRank);
  Dims sizes = output_size(call, kRank);
  return call.declined() ? Object() : maxima(call, x, bins(x.shape, sizes), wants_indices(call, 2));
}

// A divisor of 0 stands for the size of each window.
Mixture averages(const PoolAxis& axis, bool counts_padding, int64_t divisor = 0) {
  Mixture mixture{axis.in};
  for (int64_t i = 0; i < axis.out; ++i, mixture.end_result()) {
    int64_t first = axis.first(i), end = axis.end(i), start = i * axis.stride - axis.padding;
    int64_t count = divisor          ? divisor
                    : counts_padding ? std::min(start + axis.kernel, axis.in + axis.padding) - start
                                     : end - first;
    for (int64_t place = first; place < end; ++place) mixture.terms.push_back({place, 1. / count});
  }
  return mixture;
}

template <int kRank>
Object avg_pool(Call& call) {
  Tensor x = image(call, kRank);
  Axes axes = windows(call, x, Dims::filled(kRank, 1), call.flag(4));
  bool counts_padding = call.flag(5);
  int64_t divisor = call.has(6) ? call.integer(6) : 0;
  if (!call.require(divisor || !call.has(6))) return {};
  List<Mixture> mixtures;
  for (const PoolAxis& axis : axes)
    mixtures.push_back(averages(axis, counts_padding, divisor && !mixtures.empty() ? 1 : divisor));
  return mixed_result(call, "AvgPoolBackward", Keeps::kInputs, x, std::move(mixtures), kRank == 2);
}

template <int kRank>
Object adaptive_avg_pool(Call& call) {
  Tensor x = image(call, kRank);
  Dims sizes = output_size(call, kRank);
  if (call.declined()) return {};
  if (sizes.product() == 1) return call.result(mean(x, ((1u << kRank) - 1) << (x.ndim() - kRank), true));
  return mixed_result(call, "AdaptiveAvgPoolBackward", Keeps::kInputs, x, averages_in_bins(x.shape, sizes), kRank == 2);
}

// PyTorch pools a sequence as an image of one row, and gives a view of that.
template <Object (*kPool)(Call&)>
Object of_sequence(Call& call) {
  return call.seen_as_views(kPool(call));
}

constexpr const char* kMax = "input kernel_size stride padding dilation ceil_mode return_indices";
constexpr const char* kAverage = "input kernel_size stride padding ceil_mode count_include_pad divisor_override";

const Entries entries{
    {"F.max_pool1d", kMax, of_sequence<max_pool<1>>},
    {"F.max_pool2d", kMax, max_pool<2>},
    {"F.max_pool3d", kMax, max_pool<3>},
    {"F.adaptive_max_pool1d", "input output_size return_indices", of_sequence<adaptive_max_pool<1>>},
    {"F.adaptive_max_pool2d", "input output_size return_indices", adaptive_max_pool<2>},
    {"F.adaptive_max_pool3d", "input output_size return_indices", adaptive_max_pool<3>},
    {"F.avg_pool1d", kAverage, of_sequence<avg_pool<1>>},
    {"F.avg_pool2d", kAverage, avg_pool<2>},
    {"F.avg_pool3d", kAverage, avg_pool<3>},
    {"F.adaptive_avg_pool1d", "input output_size", of_sequence<adaptive_avg_pool<1>>},
    {"F.adaptive_avg_pool2d", "input output_size", adaptive_avg_pool<2>},
    {"F.adaptive_avg_pool3d", "input output_size", adaptive_avg_pool<3>},
};

}  // namespace

List<Mixture> averages_in_bins(const Dims& shape, const Dims& sizes) {
  List<Mixture> mixtures;
  for (const PoolAxis& axis : bins(shape, sizes)) mixtures.push_back(averages(axis, false));
  return mixtures;
}

}  // namespace flowshim
