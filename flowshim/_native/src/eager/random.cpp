// Random tensors and dropout, drawn straight from the state of a Generator's NumPy bit generator.
#include "../kernels/random.h"

#include <cmath>

#include "../kernels/scans.h"
#include "core.h"
#include "creation.h"

namespace flowshim {
namespace {

// It follows generator.py and sampling.py, for float32 and float64.
class Source {
 public:
  explicit Source(PyObject* generator) : generator_(generator) {}
  Source(Call& call, int i) : generator_(call.has(i) ? call.object(i) : core::objects.generator) {
    call.require(reinterpret_cast<PyObject*>(Py_TYPE(generator_)) == core::objects.generator_class);
  }

  kernels::Twister& twister() const {
    Object found = Object::borrow(generator_);
    for (PyObject* name : {NAME("_bits"), NAME("ctypes"), NAME("state_address")})
      found = Object(PyObject_GetAttr(found, name));
    return *static_cast<kernels::Twister*>(PyLong_AsVoidPtr(found));
  }

  // These fill a tensor without gaps in the order of its memory.
  void uniform(const Array& y, double low = 0, double high = 1) const {
    with_real_type(y.dtype, [&](auto zero) {
      using T = decltype(zero);
      kernels::uniform(y.as<T>(), y.numel(), twister());
      if (low != 0 || high != 1)
        kernels::apply(FORMULA("add_scaled"), DType::kFloat64, y, {T(low), y, T(high) - T(low)});
    });
  }

  void normal(const Array& y, double mean = 0, double deviation = 1) const {
    bool is_few = y.numel() < 16;
    double few[16];
    Array drawn = is_few ? Array(few, y.shape) : y;
    if (is_few) normal_pairs(few, y.numel());
    if (!is_few)
      with_real_type(y.dtype, [&](auto zero) { kernels::normal(y.as<decltype(zero)>(), y.numel(), twister()); });
    if (is_few || mean != 0 || deviation != 1)
      kernels::apply(FORMULA("add_scaled"), drawn.dtype, y, {mean, drawn, deviation});
  }

  void exponential(const Array& y, double rate) const {
    ScratchArray units(DType::kFloat64, y.shape);
    uniform(units);
    kernels::apply(FORMULA("exponential"), DType::kFloat64, y, {units, rate});
  }

 private:
  void normal_pairs(double* out, int64_t count) const {
    Object spare(PyObject_GetAttr(generator_, NAME("_spare_normal")));
    int64_t made = 0;
    if (spare != Py_None) out[made++] = PyFloat_AsDouble(spare);
    for (; made < count; made += 2) {
      double units[2];
      kernels::uniform(units, 2, twister());
      double radius = std::sqrt(-2 * std::log1p(-units[1])), angle = 2 * M_PI * units[0];
      out[made] = radius * std::cos(angle), out[made + 1] = radius * std::sin(angle);
    }
    PyObject_SetAttr(generator_, NAME("_spare_normal"),
                     made > count ? Object(PyFloat_FromDouble(out[count])) : Py_None);
  }

  PyObject* generator_;
};

bool is_drawn_as_it_is(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

// One of the Generator's own draws, as a NumPy array.
template <class T, class Draw>
Object drawn(Call& call, int64_t count, PyObject* dtype, Draw draw) {
  static PyObject* empty = Object(PyObject_GetAttrString(Object(PyImport_ImportModule("numpy")), "empty")).release();
  Object array = invoke(empty, Object(PyLong_FromLongLong(count)), dtype);
  kernels::Twister& twister = Source(call.object(0)).twister();
  Py_buffer memory;
  if (PyObject_GetBuffer(array, &memory, PyBUF_CONTIG) < 0) throw PythonError();
  draw(static_cast<T*>(memory.buf), count, twister);
  PyBuffer_Release(&memory);
  return array;
}

template <class Draw>
Object drawn_reals(Call& call, int64_t count, Draw draw) {
  bool is_double = call.flag(2);
  if (call.declined()) return {};
  return is_double ? drawn<double>(call, count, NAME("float64"), draw)
                   : drawn<float>(call, count, NAME("float32"), draw);
}

Object permutation_array(Call& call) {
  int64_t count = call.integer(1);
  return call.require(count > 0 && count < INT32_MAX) ? drawn<int64_t>(call, count, NAME("int64"), kernels::permutation)
                                                      : Object();
}

Object uniform_array(Call& call) {
  int64_t count = call.integer(1);
  call.require(count > 0);
  return drawn_reals(call, count, [](auto&&... arguments) { kernels::uniform(arguments...); });
}

Object normal_array(Call& call) {
  int64_t count = call.integer(1);
  call.require(count >= 16 && call.flag(3));
  return drawn_reals(call, count, [](auto&&... arguments) { kernels::normal(arguments...); });
}

template <bool kIsNormal, bool kIsLike>
Object factory(Call& call) {
  Tensor like = kIsLike ? call.tensor(0) : Tensor();
  Dims shape = kIsLike ? like.shape : call.sizes(0);
  Source source(call, 1);
  NewTensor fresh(call, 2, kIsLike ? like.dtype : core::default_dtype(), kIsLike);
  if (!call.require(is_drawn_as_it_is(fresh.dtype) && has_usual_strides(like))) return {};
  Tensor y = Tensor::empty(shape, fresh.dtype);
  kIsNormal ? source.normal(y) : source.uniform(y);
  return fresh.made(y, !kIsLike);
}

// With a tensor for the mean, the deviation or both.
Object normal(Call& call) {
  Operand mean(call, 0), deviation(call, 1);
  const Tensor& first = mean.tensor ? mean.tensor : deviation.tensor;
  Source source(call, 2);
  Dims shape;
  call.require(first && is_drawn_as_it_is(first.dtype) && !call.is_tracked() &&
               broadcast_shapes(mean.tensor.shape, deviation.tensor.shape, &shape));
  if (call.declined() || (deviation.tensor && deviation.tensor.dtype != first.dtype)) return {};
  if (deviation.tensor ? !all_between(deviation.tensor, 0, INFINITY) : !(deviation.real() >= 0)) return {};
  Tensor y = Tensor::empty(shape, first.dtype);
  source.normal(y);
  kernels::multiply(y, y, deviation), kernels::add(y, y, mean);
  return call.result(y);
}

Object randint(Call& call) {
  Span<PyObject*> given = call.rest();
  size_t bounds = given.size() - !call.has(1);
  if (bounds != 1 && bounds != 2) return {};
  int64_t low = bounds == 2 ? call.integer_from(given[0]) : 0, high = call.integer_from(given[bounds - 1]);
  if (!call.has(1)) call.replace(1, given[bounds]);
  Dims shape = call.sizes(1);
  Source source(call, 2);
  NewTensor fresh(call, 3, DType::kInt64);
  if (!call.require(low < high && !call.is_number(1) &&
                    (fresh.dtype == DType::kInt64 || is_drawn_as_it_is(fresh.dtype))))
    return {};
  Tensor y = Tensor::empty(shape, DType::kInt64);
  kernels::below(y.as<int64_t>(), y.numel(), uint64_t(high) - low, source.twister());
  if (low) kernels::add(y, y, low);
  return fresh.made(converted(y, fresh.dtype));
}

Object randperm(Call& call) {
  Dims shape = call.sizes(0);
  Source source(call, 1);
  NewTensor fresh(call, 2, DType::kInt64);
  if (!call.require(call.is_number(0) && Operand(call, 0).fits(fresh.dtype))) return {};
  Tensor y = Tensor::empty(shape, DType::kInt64);
  kernels::permutation(y.as<int64_t>(), y.numel(), source.twister());
  return fresh.made(converted(y, fresh.dtype));
}

// Arguments 0 and 1 are the target and the generator.
template <class Fill>
Object refill(Call& call, bool is_valid, Fill fill) {
  Tensor x = call.tensor(0);
  Source source(call, 1);
  if (!is_valid || !is_drawn_as_it_is(x.dtype) || !has_usual_strides(x) || !can_write(call, x)) return {};
  fill(source, x);
  return call.written(0);
}

// A number, or a tensor that stands for one.
double real_in(Call& call, int i) {
  if (!call.is_tensor(i)) return call.real(i);
  Tensor x = call.tensor(i);
  return call.require(x.ndim() == 0 && !x.requires_grad) ? *converted(x, DType::kFloat64).as<double>() : 0;
}

Object uniform_in_place(Call& call) {
  double low = real_in(call, 2), high = real_in(call, 3);
  return refill(call, low <= high && std::abs(high - low) < 1e38,
                [=](Source& source, Tensor& x) { source.uniform(x, low, high); });
}

Object normal_in_place(Call& call) {
  double mean = call.real(2), deviation = call.real(3);
  return refill(call, deviation >= 0, [=](Source& source, Tensor& x) { source.normal(x, mean, deviation); });
}

Object exponential_in_place(Call& call) {
  double rate = call.real(2);
  return refill(call, rate > 0, [=](Source& source, Tensor& x) { source.exponential(x, rate); });
}

// Lying as `like` does, since PyTorch draws in the order of the memory.
Tensor coin_flips(const Array& like, double chance, const Source& source) {
  Tensor flips = empty_like(like, DType::kBool);
  kernels::bernoulli(flips.as<uint8_t>(), flips.numel(), chance, source.twister());
  return flips;
}

Object bernoulli_in_place(Call& call) {
  double chance = call.real(2);
  return refill(call, chance >= 0 && chance <= 1,
                [=](Source& source, Tensor& x) { kernels::convert(x, coin_flips(x, chance, source)); });
}

Object bernoulli(Call& call) {
  Tensor chances = call.tensor(0);
  Source source(call, 1);
  call.require(is_drawn_as_it_is(chances.dtype) && has_usual_strides(chances) && !call.is_tracked());
  if (call.declined() || !all_between(chances, 0, 1)) return {};
  Tensor y = Tensor::empty(chances.shape, chances.dtype);
  source.uniform(y);
  kernels::apply(FORMULA("lt"), y, {y, chances});
  return call.result(y);
}

// Without replacement, it is a race of exponential clocks.
Object multinomial(Call& call) {
  Tensor weights = call.tensor(0);
  Source source(call, 1);
  int64_t count = call.integer(2);
  call.require(is_drawn_as_it_is(weights.dtype) && (weights.ndim() == 1 || weights.ndim() == 2) &&
               has_usual_strides(weights));
  bool is_race = !call.flag(3) || count == 1;
  if (call.declined() || !is_race || count <= 0 || count > weights.shape.back() || weights.numel() > INT32_MAX)
    return {};
  GradMode outside(false);
  int last = weights.ndim() - 1;
  if (!all_between(weights, 0, 1e30) || !all_between(sum(weights, 1u << last, false), 1e-30, INFINITY)) return {};
  Tensor race = Tensor::empty(weights.shape, weights.dtype),
         y = Tensor::empty(weights.shape.with(last, count), DType::kInt64);
  source.exponential(race, 1);
  kernels::apply(FORMULA("div"), race, {weights, race});
  if (count == 1) kernels::first_extremes(y.as<int64_t>(), race, Lines::along(race.shape, last, last + 1), true);
  if (count > 1) kernels::top_k(y.as<int64_t>(), race, count, true, true);
  return call.result(y);
}

Tensor dropped(const Tensor& x, const Tensor& kept, double scale) {
  Tensor y = evaluate(FORMULA("dropout"), x.dtype, {x, kept, scale}, 2);
  if (x.is_tracked()) {
    record("MulBackward", Keeps::kInputs, {&x}, {&y},
           [kept = Saved(kept), scale](Backward& pass) { pass.set(0, dropped(pass.grad(), kept.get(), scale)); });
  }
  return y;
}

// With a rank, whole channels of a batch of that rank are dropped.
template <int kRank>
Object dropout(Call& call) {
  Tensor x = call.reals(0);
  double p = call.real(1);
  bool training = call.flag(2), in_place = call.flag(3);
  if (!call.require(p >= 0 && p < 1 && (kRank == 0 || (x.ndim() == kRank && has_usual_strides(x))))) return {};
  if (!training || p == 0) return Object::borrow(call.object(0));
  if (in_place || (!x.is_contiguous() && core::is_inside_op())) return {};
  Array like = kRank ? x.seen_as(x.shape.slice(0, 2) + Dims::filled(kRank - 2, 1)) : x;
  double scale = x.dtype == DType::kFloat64 ? 1 / (1 - p) : 1 / float(1 - p);
  return call.result(dropped(x, coin_flips(like, 1 - p, Source(core::objects.generator)), scale));
}

constexpr const char* kDropout = "input p training inplace";

const Entries entries{
    {"_uniform", "self count double", uniform_array},
    {"_normal", "self count double in_blocks", normal_array},
    {"_permutation", "self count", permutation_array},
    {"rand", "size generator" FLOWSHIM_OPTIONS, factory<false, false>},
    {"randn", "size generator" FLOWSHIM_OPTIONS, factory<true, false>},
    {"rand_like", "input generator" FLOWSHIM_OPTIONS, factory<false, true>},
    {"randn_like", "input generator" FLOWSHIM_OPTIONS, factory<true, true>},
    {"normal", "mean std generator", normal},
    {"randint", "args size generator" FLOWSHIM_OPTIONS, randint},
    {"randperm", "n generator" FLOWSHIM_OPTIONS, randperm},
    {"uniform_", "self generator a b", uniform_in_place},
    {"normal_", "self generator mean std", normal_in_place},
    {"exponential_", "self generator lambd", exponential_in_place},
    {"bernoulli_", "self generator p", bernoulli_in_place},
    {"bernoulli", "input generator", bernoulli},
    {"multinomial", "input generator num_samples replacement", multinomial},
    {"F.dropout", kDropout, dropout<0>},
    {"F.dropout1d", kDropout, dropout<3>},
    {"F.dropout2d", kDropout, dropout<4>},
    {"F.dropout3d", kDropout, dropout<5>},
};

}  // namespace

kernels::Twister& default_twister() { return Source(core::objects.generator).twister(); }

}  // namespace flowshim
