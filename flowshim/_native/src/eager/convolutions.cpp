// Convolutions, and the patches that they read.
#include <array>

#include "../kernels/convolution.h"
#include "ops.h"

namespace flowshim {
namespace {

using kernels::Convolution;

enum { kInput, kWeight, kBias, kStride, kPadding, kDilation, kGroups, kOutputPadding };

int64_t reach(const Convolution& conv, int d) { return conv.dilation[d] * (conv.weight[2 + d] - 1); }

// Completes the shape of the output. False if there is none.
bool find_output(Convolution& conv) {
  for (int d = 0; d < conv.stride.size(); ++d) {
    int64_t room = conv.input[2 + d] + 2 * conv.padding[d] - reach(conv, d) - 1;
    if (room < 0 || conv.stride[d] == 0 || conv.dilation[d] == 0) return false;
    conv.output.push_back(room / conv.stride[d] + 1);
  }
  return true;
}

Dims padding_of(Call& call, const Convolution& conv, bool takes_names) {
  int rank = conv.stride.size();
  if (takes_names && call.is_text(kPadding, "valid")) return Dims::filled(rank, 0);
  if (!takes_names || !call.is_text(kPadding, "same")) return call.integers(kPadding, rank);
  Dims padding;
  for (int d = 0; d < rank; ++d)
    call.require(conv.stride[d] == 1 && reach(conv, d) % 2 == 0), padding.push_back(reach(conv, d) / 2);
  return padding;
}

// Without the shapes of the input and the output.
Convolution settings(Call& call, const Tensor& weight, bool is_transposed) {
  int rank = weight.ndim() - 2;
  Convolution conv{{},
                   weight.shape,
                   {},
                   call.integers(kStride, rank),
                   {},
                   call.integers(kDilation, rank),
                   call.integer(kGroups),
                   kernels::computed_as(weight.dtype),
                   weight.dtype == DType::kBFloat16};
  conv.padding = padding_of(call, conv, !is_transposed);
  call.require(conv.groups > 0 && weight.shape[0] % conv.groups == 0);
  return conv;
}

bool has_kernel(const Convolution& conv) { return conv.dtype == DType::kFloat32 || conv.input.product() <= INT32_MAX; }

// A convolution ties three tensors together. The gradient of each is found from the other two, and is linear in both.
enum Role { kImages, kFilters, kResults };
using Trio = std::array<Tensor, 3>;

// As in PyTorch, it leads to all of the three that are given, though its own role's does not count.
Tensor gradient_of(Role role, const Trio& given, const Convolution& conv) {
  Tensor y = Tensor::empty(role == kImages ? conv.input : role == kFilters ? conv.weight : conv.output, conv.dtype);
  const auto& [images, filters, results] = given;
  if (role == kImages) kernels::convolve_input_backward(y.data, wide(results).data, wide(filters).data, conv);
  if (role == kFilters) kernels::convolve_weight_backward(y.data, wide(results).data, wide(images).data, conv);
  if (role == kResults) kernels::convolve(y, images, wide(filters).data, nullptr, conv);
  y = converted(y, given[(role + 1) % 3].dtype);
  if (!images.is_tracked() && !filters.is_tracked() && !results.is_tracked()) return y;
  record("ConvolutionBackwardBackward", Keeps::kInputs, {&images, &filters, &results}, {&y},
         [role, conv, saved = std::array{Saved(images), Saved(filters), Saved(results)}](Backward& pass) {
           for (Role other : {kImages, kFilters, kResults}) {
             if (other == role || !pass.needs(other)) continue;
             Trio next;
             next[role] = pass.grad(), next[3 - role - other] = saved[3 - role - other].get();
             pass.set(other, gradient_of(other, next, conv));
           }
         });
  return y;
}

// `role` is that of the input. The result has the other of the two that are not the filters.
void record_convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, Tensor& y, Role role,
                        const Convolution& conv) {
  record("ConvolutionBackward", Keeps::kInputs, {&x, &weight, &bias}, {&y},
         [=, x = Saved(x), weight = Saved(weight)](Backward& pass) {
           Trio given;
           Tensor grad = pass.grad();
           given[2 - role] = grad = grad_enabled() || grad.is_contiguous() ? grad : dense(grad);
           if (pass.needs(kWeight) || grad_enabled()) given[role] = x.get();
           if (pass.needs(kInput) || grad_enabled()) given[kFilters] = weight.get();
           if (pass.needs(kInput)) pass.set(kInput, gradient_of(role, given, conv));
           if (pass.needs(kWeight)) pass.set(kWeight, gradient_of(kFilters, given, conv));
           if (!pass.needs(kBias)) return;
           Tensor total = sum(grad, ~2u, false), linked = total.detached();
           if (!given[role].is_tracked() && !given[kFilters].is_tracked()) return pass.set(kBias, total);
           record("ConstantBackward", Keeps::kNothing, {&total, &given[role], &given[kFilters]}, {&linked},
                  [](Backward& pass) { pass.set(0, pass.grad()); });
           pass.set(kBias, linked);
         });
}

template <int kSpatial>
Object convolution(Call& call) {
  Tensor x = call.reals(kInput), weight = call.tensor(kWeight, x.dtype);
  if (!call.require(x.ndim() == kSpatial + 2 && weight.ndim() == kSpatial + 2)) return {};
  Tensor bias = call.optional(kBias, x.dtype, {weight.shape[0]});
  Convolution conv = settings(call, weight, false);
  conv.input = x.shape, conv.output = {x.shape[0], weight.shape[0]};
  if (call.declined() || x.shape[1] != weight.shape[1] * conv.groups || !find_output(conv) || !has_kernel(conv))
    return {};
  bool is_last = suggests_channels_last(x) || suggests_channels_last(weight);
  Tensor y = kSpatial == 1
                 ? Tensor::empty(conv.output, x.dtype)
                 : laid_out_as(conv.output,
                               (is_last ? kernels::channels_last_strides : contiguous_strides)(conv.output), x.dtype);
  Tensor exact = y.dtype == conv.dtype ? y : Tensor::empty(y.shape, y.strides, conv.dtype);
  kernels::convolve(exact, x, wide(weight).data, wide(bias).data, conv);
  if (is_half(y.dtype)) kernels::convert(y, exact);
  if (call.is_tracked()) record_convolution(x, weight, bias, y, kImages, conv);
  return call.result(y);
}

// It is the gradient of the convolution that leads back from its result.
template <int kSpatial>
Object transposed(Call& call) {
  Tensor x = call.reals(kInput), weight = call.tensor(kWeight, x.dtype);
  if (!call.require(x.ndim() == kSpatial + 2 && weight.ndim() == kSpatial + 2 && x.shape[1] == weight.shape[0]))
    return {};
  if (kSpatial == 3 && !(has_usual_strides(x) && has_usual_strides(weight))) return {};  // Python knows that layout
  Convolution conv = settings(call, weight, true);
  Dims extra = call.integers(kOutputPadding, kSpatial);
  conv.input = {x.shape[0], weight.shape[1] * conv.groups}, conv.output = x.shape;
  for (int d = 0; d < kSpatial; ++d) {
    conv.input.push_back((x.shape[2 + d] - 1) * conv.stride[d] - 2 * conv.padding[d] + reach(conv, d) + extra[d] + 1);
    call.require(conv.input.back() > 0 && conv.input.back() < 1 << 20 && extra[d] < conv.stride[d] &&
                 conv.dilation[d] > 0);
  }
  Tensor bias = call.optional(kBias, x.dtype, {conv.input[1]});
  if (call.declined() || !has_kernel(conv)) return {};
  Tensor y = Tensor::empty(conv.input, conv.dtype);
  kernels::convolve_input_backward(y.data, wide(x).data, wide(weight).data, conv);
  if (bias) kernels::add(y, y, dense(bias).seen_as(bias.shape + Dims::filled(kSpatial, 1)));
  y = converted(y, x.dtype);
  if (call.is_tracked()) record_convolution(x, weight, bias, y, kResults, conv);
  return call.result(y);
}

// From images to their patches, or the other way. Each is the other's gradient.
Tensor repatched(const Tensor& x, const Convolution& conv, bool folds) {
  Dims patches{conv.input[0], conv.input[1] * kernels::pixels_of(conv.weight), kernels::pixels_of(conv.output)};
  Tensor y = Tensor::empty(folds ? conv.input : patches, conv.dtype);
  (folds ? kernels::fold : kernels::unfold)(y.data, wide(x).data, conv);
  y = converted(y, x.dtype);
  if (x.is_tracked()) {
    record(folds ? "Col2ImBackward" : "Im2ColBackward", Keeps::kNothing, {&x}, {&y},
           [=](Backward& pass) { pass.set(0, repatched(pass.grad(), conv, !folds)); });
  }
  return y;
}

template <bool kFolds>
Object patches(Call& call) {
  Tensor x = call.reals(0);
  Dims kernel = call.integers(1, 2);
  if (!call.require(x.ndim() == (kFolds ? 3 : 4) && kernel.product() > 0)) return {};
  Dims images = kFolds ? Dims{x.shape[0], x.shape[1] / kernel.product()} + call.integers(5, 2) : x.shape;
  Convolution conv{images,
                   Dims{1, images[1]} + kernel,
                   {images[0], 1},
                   call.integers(2, 2),
                   call.integers(3, 2),
                   call.integers(4, 2),
                   1,
                   kernels::computed_as(x.dtype)};
  if (call.declined() || !find_output(conv) || images.product() == 0 || images.product() > INT32_MAX) return {};
  if (kFolds && (x.shape[1] % kernel.product() || x.shape[2] != kernels::pixels_of(conv.output))) return {};
  return call.result(repatched(x, conv, kFolds));
}

#define FLOWSHIM_CONVOLUTION "input weight bias stride padding dilation groups"

const Entries entries{
    {"conv1d", FLOWSHIM_CONVOLUTION, convolution<1>},
    {"conv2d", FLOWSHIM_CONVOLUTION, convolution<2>},
    {"conv3d", FLOWSHIM_CONVOLUTION, convolution<3>},
    {"conv_transpose1d", FLOWSHIM_CONVOLUTION " output_padding", transposed<1>},
    {"conv_transpose2d", FLOWSHIM_CONVOLUTION " output_padding", transposed<2>},
    {"conv_transpose3d", FLOWSHIM_CONVOLUTION " output_padding", transposed<3>},
    {"F.unfold", "input kernel_size stride padding dilation", patches<false>},
    {"F.fold", "input kernel_size stride padding dilation output_size", patches<true>},
};

}  // namespace
}  // namespace flowshim
