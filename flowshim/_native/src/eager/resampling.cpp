// Resizing and warping images. The places and weights are those of resampling.py, in the same precision.
#include <cmath>

#include "../kernels/convolution.h"
#include "../kernels/warping.h"
#include "mixing.h"

namespace flowshim {

using kernels::Mixture;

namespace {

bool changes_nothing(const Mixture& mixture) {
  if (mixture.length != int64_t(mixture.ends.size()) || mixture.terms.size() != mixture.ends.size()) return false;
  for (int64_t i = 0; i < mixture.length; ++i) {
    if (mixture.ends[i] != i + 1 || mixture.terms[i].place != i || mixture.terms[i].weight != 1) return false;
  }
  return true;
}

// `x` is dense, and its dimensions from `first` on are mixed. The last costs most, so its turn is when there is least.
Tensor mixed(Tensor x, int first, const List<Mixture>& mixtures) {
  Dims order;
  int last = mixtures.size() - 1;
  auto shrinks = [&](int i) { return int64_t(mixtures[i].ends.size()) < mixtures[i].length; };
  for (int i = 0; i < last; ++i) order = shrinks(i) ? Dims{i} + order : order;
  order.push_back(last);
  for (int i = 0; i < last; ++i) order = shrinks(i) ? order : order + Dims{i};
  bool is_fresh = false;
  for (int64_t i : order) {
    if (changes_nothing(mixtures[i])) continue;
    Tensor y = Tensor::empty(x.shape.with(first + i, mixtures[i].ends.size()), x.dtype);
    kernels::mix(y.data, x, first + i, mixtures[i]);
    x = y, is_fresh = true;
  }
  return is_fresh ? x : clone(x.detached());
}

template <class Real>
Real cubic(Real distance, Real a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a : 0;
}

enum class Mode { kNearest, kNearestExact, kLinear, kCubic };

template <class Real>
struct Resizing {
  int64_t old, size;
  Real scale;
  Mode mode;
  bool aligns_corners;

  void add_nearest(Mixture& mixture, int64_t i) const {
    bool is_exact = mode == Mode::kNearestExact;
    int64_t place = float((Real(i) + Real(0.5) * is_exact) * scale);
    mixture.terms.push_back({std::min(place, old - 1), 1});
  }

  void add_neighbours(Mixture& mixture, int64_t i) const {
    bool is_cubic = mode == Mode::kCubic;
    Real centre = aligns_corners ? scale * Real(i) : scale * (Real(i) + Real(0.5)) - Real(0.5);
    if (!is_cubic) centre = std::max<Real>(centre, 0);
    int64_t below = std::min<int64_t>(std::floor(centre), old - 1);
    for (int offset = -is_cubic; offset <= 1 + is_cubic; ++offset) {
      double distance = std::abs(double(std::clamp<Real>(centre - below, 0, 1)) - offset);
      mixture.terms.push_back(
          {std::clamp<int64_t>(below + offset, 0, old - 1), is_cubic ? cubic(distance, -0.75) : 1 - distance});
    }
  }

  // When shrinking, the filter widens to cover every source pixel.
  void add_smoothed(Mixture& mixture, int64_t i) const {
    double stretch = std::max<double>(scale, 1), reach = (mode == Mode::kCubic ? 2 : 1) * stretch,
           centre = scale * (i + 0.5), total = 0;
    size_t first = mixture.terms.size();
    for (int64_t place = std::max<int64_t>(centre - reach + 0.5, 0);
         place < std::min<int64_t>(centre + reach + 0.5, old); ++place) {
      double distance = std::abs(place + 0.5 - centre) / stretch;
      mixture.terms.push_back({place, mode == Mode::kCubic ? cubic(distance, -0.5) : std::max(1 - distance, 0.)});
      total += mixture.terms.back().weight;
    }
    for (size_t k = first; k < mixture.terms.size() && total != 0; ++k) mixture.terms[k].weight /= total;
  }
};

// A factor of 0 stands for none.
template <class Real>
Mixture resizing(int64_t old, int64_t size, double factor, Mode mode, bool aligns_corners, bool smooths) {
  Real scale = aligns_corners ? (size > 1 ? Real(old - 1) / Real(size - 1) : 0)
               : factor       ? Real(1 / factor)
                              : Real(old) / Real(size);
  Resizing<Real> rule{old, size, scale, mode, aligns_corners};
  bool stays = old == size && (scale == 1 || smooths || mode == Mode::kLinear);
  Mixture mixture{old};
  mixture.terms.reserve(2 * size), mixture.ends.reserve(size);
  for (int64_t i = 0; i < size; ++i, mixture.end_result()) {
    if (stays) {
      mixture.terms.push_back({i, 1});
    } else {
      mode < Mode::kLinear ? rule.add_nearest(mixture, i)
      : smooths            ? rule.add_smoothed(mixture, i)
                           : rule.add_neighbours(mixture, i);
    }
  }
  return mixture;
}

// One number for each of `rank` dimensions, or one for all.
List<PyObject*> for_each_dim(Call& call, int i, int rank) {
  PyObject* given = call.object(i);
  if (!PyTuple_Check(given) && !PyList_CheckExact(given)) return List<PyObject*>(rank, given);
  if (!call.require(Py_SIZE(given) == rank)) return List<PyObject*>(rank, Py_None);
  return List<PyObject*>(PySequence_Fast_ITEMS(given), PySequence_Fast_ITEMS(given) + rank);
}

Object interpolate(Call& call) {
  enum { kInput, kSize, kFactor, kMode, kAlignsCorners, kRecomputes, kSmooths };
  Tensor x = call.reals(kInput);
  int rank = x.ndim() - 2;
  if (!call.require(rank >= 1 && rank <= 3 && call.has(kSize) != call.has(kFactor))) return {};
  const char* linear[] = {"linear", "bilinear", "trilinear"};
  bool is_area = call.is_text(kMode, "area"), aligns_corners = call.flag(kAlignsCorners), smooths = call.flag(kSmooths);
  Mode mode = call.is_text(kMode, linear[rank - 1])         ? Mode::kLinear
              : rank == 2 && call.is_text(kMode, "bicubic") ? Mode::kCubic
              : call.is_text(kMode, "nearest-exact")        ? Mode::kNearestExact
                                                            : Mode::kNearest;
  call.require(mode != Mode::kNearest || is_area || call.is_text(kMode, "nearest"));
  call.require(mode >= Mode::kLinear ? rank == 2 || !smooths : !call.has(kAlignsCorners) && !smooths);
  Dims sizes;
  double factors[3] = {};
  for (PyObject* given : for_each_dim(call, call.has(kSize) ? kSize : kFactor, rank)) {
    double value = call.has(kFactor) && PyFloat_Check(given) ? PyFloat_AS_DOUBLE(given) : call.integer_from(given);
    double size = call.has(kSize) ? value : std::floor(x.shape[2 + sizes.size()] * value);
    if (!call.require(size >= 1 && size < 1 << 20)) return {};
    factors[sizes.size()] = call.has(kSize) || call.flag(kRecomputes) ? 0 : value;
    double growth = size / x.shape[2 + sizes.size()];
    if (mode == Mode::kNearest && (growth == 1 || growth == 2) && factors[sizes.size()] > growth)
      return {};  // see _rounds_factors
    sizes.push_back(size);
  }
  if (!call.require((!call.has(kSize) || !call.flag(kRecomputes)) &&
                    sizes.product() <= (1 << 30) / x.shape.product(0, 2)))
    return {};
  if (is_area) {
    if (!has_usual_strides(x) || sizes.product() == 1) return {};
    Object y =
        mixed_result(call, "AdaptiveAvgPoolBackward", Keeps::kInputs, x, averages_in_bins(x.shape, sizes), false);
    return rank == 1 ? call.seen_as_views(y) : y;
  }
  List<Mixture> mixtures;
  auto* rule = x.dtype == DType::kFloat64 ? resizing<double> : resizing<float>;
  for (int d = 0; d < rank; ++d)
    mixtures.push_back(rule(x.shape[2 + d], sizes[d], factors[d], mode, aligns_corners, smooths));
  return mixed_result(call, "UpsampleBackward", Keeps::kNothing, x, std::move(mixtures), true);
}

Object grid_sample(Call& call) {
  Tensor x = call.reals(0), grid = call.tensor(1, x.dtype);
  int rank = x.ndim() - 2;
  bool reflects = call.is_text(3, "reflection"), clamps = reflects || call.is_text(3, "border"),
       aligns_corners = call.flag(4), takes_nearest = call.is_text(2, "nearest");
  call.require((takes_nearest || call.is_text(2, "bilinear")) && (clamps || call.is_text(3, "zeros")) &&
               (rank == 2 || rank == 3) && grid.ndim() == x.ndim());
  if (call.declined() || grid.shape[0] != x.shape[0] || grid.shape.back() != rank) return {};
  if (kernels::pixels_of(x.shape) >= 1 << 24 || !all_between(grid, -1e6, 1e6)) return {};
  Tensor images = wide(x), y = Tensor::empty(x.shape.slice(0, 2) + grid.shape.slice(1, rank + 1), images.dtype);
  kernels::warp(y.data, {images, wide(grid), clamps, reflects, aligns_corners, takes_nearest});
  y = converted(y, x.dtype);
  if (call.is_tracked()) {
    call.record_kernel("GridSamplerBackward", Keeps::kInputs, {&y},
                       [=, first = Saved(x), second = Saved(grid)](Backward& pass) {
                         Tensor x = wide(first.get()), grid = wide(second.get());
                         kernels::warp_backward(gradient_for(pass, 0, x.shape, x.dtype).data,
                                                gradient_for(pass, 1, grid.shape, x.dtype).data, wide(pass.grad()).data,
                                                {x, grid, clamps, reflects, aligns_corners, takes_nearest});
                       });
  }
  return call.result(y);
}

const Entries entries{
    {"F.grid_sample", "input grid mode padding_mode align_corners", grid_sample},
    {"F.interpolate", "input size scale_factor mode align_corners recompute_scale_factor antialias", interpolate},
};

}  // namespace

Object mixed_result(Call& call, const char* name, Keeps keeps, const Tensor& x, List<Mixture> mixtures,
                    bool keeps_format) {
  int rank = x.ndim(), first = rank - mixtures.size();
  Tensor y;
  if (keeps_format && suggests_channels_last(x)) {
    Dims order{0};
    for (int d = 2; d <= rank; ++d) order.push_back(d < rank ? d : 1);
    Tensor turned = mixed(wide(x.alias(x.permuted(order))), 1, mixtures);
    Dims shape = x.shape.slice(0, 2) + turned.shape.slice(1, rank - 1);
    y = laid_out_as(shape, kernels::channels_last_strides(shape), x.dtype);
    kernels::convert(y.permuted(order), turned);
  } else {
    y = converted(mixed(wide(x), first, mixtures), x.dtype);
  }
  if (call.is_tracked()) {
    call.record_kernel(name, keeps, {&y}, [mixtures = std::move(mixtures), first](Backward& pass) {
      List<Mixture> back;
      for (const Mixture& mixture : mixtures) back.push_back(mixture.transposed());
      pass.set(0, mixed(wide(pass.grad()), first, back));
    });
  }
  return call.result(y);
}

}  // namespace flowshim
