// Ops that copy a tensor's elements into new places: padding, rolling, flipping, repeating and triangles.
#include "core.h"
#include "windows.h"

namespace flowshim {
namespace {

// A new tensor of that shape, made of windows on `x`, which do not overlap in the new one.
struct Move {
  Cut to, from;
};

Tensor moved(const Tensor& x, const Dims& shape, List<Move> moves, std::optional<kernels::Input> rest = {}) {
  Tensor y = rest ? filled(shape, *rest, x.dtype) : Tensor::empty(shape, x.dtype);
  List<std::pair<Part, Part>> parts;
  for (const Move& move : moves) {
    kernels::copy(move.to(y), move.from(x));
    if (x.is_tracked()) parts.emplace_back(part_of(shape, move.to), part_of(x.shape, move.from));
  }
  if (parts.empty()) return y;
  record("CopyBackward", Keeps::kNothing, {&x}, {&y}, [parts = std::move(parts)](Backward& pass) {
    Tensor grad = pass.grad(), total;
    if (!grad_enabled()) {
      grad = dense(grad), total = pass.accumulator(0, parts[0].second.whole, grad.dtype);
      for (const auto& [to, from] : parts) add_into(from.of(total), to.of(grad));
      return pass.set(0, total);
    }
    for (const auto& [to, from] : parts) {
      Tensor share = put_back(take_out(grad, to), from);
      total = total ? add(total, share) : share;
    }
    pass.set(0, total);
  });
  return y;
}

Cut along(int dim, int64_t start, int64_t length, int64_t step = 1) {
  return [=](const Array& a) { return a.sliced(dim, start, length, step); };
}

// Only if the result is contiguous in PyTorch too.
Tensor plain_input(Call& call) {
  Tensor x = call.tensor(0);
  bool may_be_channels_last = (x.ndim() == 4 || x.ndim() == 5) && x.strides.back() >= x.strides[1];
  call.require(!may_be_channels_last || has_usual_strides(x) || core::is_inside_op());
  return x;
}

Object pad_with_value(Call& call, int value_number) {
  Tensor x = plain_input(call);
  Dims margins = call.integers(1), shape = x.shape;
  Operand value = call.has(value_number) ? Operand(call, value_number, x.dtype) : Operand();
  if (!call.require(!value.tensor && margins.size() % 2 == 0 && margins.size() <= 2 * x.ndim())) return {};
  Dims starts = Dims::filled(x.ndim(), 0), skipped = starts, lengths = shape;
  bool grows = false;
  for (int i = 0, d = x.ndim() - 1; i < margins.size(); i += 2, --d) {
    int64_t before = margins[i], after = margins[i + 1];
    if (std::abs(before) > 1 << 24 || std::abs(after) > 1 << 24) return {};
    shape[d] += before + after, starts[d] = std::max<int64_t>(before, 0), skipped[d] = starts[d] - before;
    lengths[d] += std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0), grows |= before > 0 || after > 0;
    if (lengths[d] <= 0 || shape.product() > 1 << 30) return {};
  }
  if (!grows && !has_usual_strides(x)) return {};
  auto box = [lengths](Dims corner) {
    return [=](Array a) {
      for (int d = 0; d < a.ndim(); ++d) a = a.sliced(d, corner[d], lengths[d]);
      return a;
    };
  };
  return call.result(moved(x, shape, {{box(starts), box(skipped)}}, value));
}

Object constant_pad(Call& call) { return pad_with_value(call, 2); }

Object pad(Call& call) {
  if (call.is_text(2, "constant")) return pad_with_value(call, 3);
  bool reflects = call.is_text(2, "reflect"), wraps = call.is_text(2, "circular");
  Tensor x = plain_input(call), y = x;
  Dims margins = call.integers(1);
  int leading = x.ndim() - margins.size() / 2;
  call.require(margins.size() > 0 && margins.size() % 2 == 0 && (leading == 1 || leading == 2) && !call.has(3));
  if (!call.require(reflects || wraps || call.is_text(2, "replicate"))) return {};
  for (int i = 0, d = x.ndim() - 1; i < margins.size(); i += 2, --d) {
    int64_t before = margins[i], after = margins[i + 1], size = x.shape[d];
    if (std::min(before, after) < 0 || std::max(before, after) > (reflects ? size - 1 : wraps ? size : 1 << 12))
      return {};
    int64_t step = reflects ? -1 : wraps;
    List<Move> moves{{along(d, before, size), along(d, 0, size)}};
    if (before)
      moves.push_back({along(d, 0, before), along(d, reflects ? before : wraps ? size - before : 0, before, step)});
    if (after)
      moves.push_back({along(d, before + size, after), along(d,
                                                             reflects ? size - 2
                                                             : wraps  ? 0
                                                                      : size - 1,
                                                             after, step)});
    y = moved(y, y.shape.with(d, before + size + after), std::move(moves));
  }
  return call.result(wraps ? y : with_flat_gradient(y, x));
}

Object roll(Call& call) {
  Tensor x = plain_input(call);
  Dims shifts = call.integers(1), dims = call.has(2) ? call.integers(2) : Dims{0};
  if (!call.require(shifts.size() == dims.size() && dims.size() > 0)) return {};
  Tensor y = call.has(2) ? x : reshape(x, {x.numel()});
  for (int i = 0; i < dims.size(); ++i) {
    int dim = call.dim_from(dims[i], y.ndim());
    if (call.declined()) return {};
    int64_t size = y.shape[dim], shift = (shifts[i] % size + size) % size;
    List<Move> moves{{along(dim, shift, size - shift), along(dim, 0, size - shift)}};
    if (shift) moves.push_back({along(dim, 0, shift), along(dim, size - shift, shift)});
    y = moved(y, y.shape, std::move(moves));
  }
  return call.result(reshape(y, x.shape));
}

Tensor flipped(const Tensor& x, uint32_t dims) {
  Array backwards = x;
  for (int d = 0; d < x.ndim(); ++d) {
    if (dims >> d & 1) backwards = backwards.sliced(d, x.shape[d] - 1, x.shape[d], -1);
  }
  Tensor y = empty_like(x, x.dtype);
  kernels::copy(y, backwards);
  if (x.is_tracked()) {
    record("FlipBackward", Keeps::kNothing, {&x}, {&y},
           [dims](Backward& pass) { pass.set(0, flipped(pass.grad(), dims)); });
  }
  return y;
}

Object flip(Call& call) {
  Tensor x = call.tensor(0);
  int given = call.has(2) ? 2 : 1;
  uint32_t dims = call.dims(given, x.ndim());
  return call.require(call.has(given) && (given == 1 || call.rest().size() == 0)) ? call.result(flipped(x, dims))
                                                                                  : Object();
}

template <bool kIsTile>
Object repeat(Call& call) {
  Tensor x = call.tensor(0);
  Dims times = call.sizes(1), spread, source, shape;
  if (kIsTile) times = Dims::filled(x.ndim() - times.size(), 1) + times;
  if (!call.require(times.size() >= x.ndim() && times.size() < kMaxDims / 2 &&
                    times.product() <= (1 << 28) / x.numel()))
    return {};
  Dims sizes = x.with_rank(times.size()).shape;
  for (int d = 0; d < times.size(); ++d) {
    spread = spread + Dims{times[d], sizes[d]}, source = source + Dims{1, sizes[d]};
    shape.push_back(times[d] * sizes[d]);
  }
  return call.result(reshape(clone(expand(reshape(x, source), spread)), shape));
}

Tensor triangle(const Tensor& x, int64_t diagonal, bool is_upper) {
  Tensor y = Tensor::empty(x.shape, x.dtype);
  kernels::copy(y, x);
  int64_t rows = x.shape[x.ndim() - 2], columns = x.shape.back(), bytes = item_size(x.dtype);
  char* row = y.as<char>();
  for (int64_t matrices = x.numel() / (rows * columns); matrices > 0; --matrices) {
    for (int64_t r = 0; r < rows; ++r, row += columns * bytes) {
      int64_t edge = std::clamp<int64_t>(r + diagonal + !is_upper, 0, columns);
      is_upper ? std::fill_n(row, edge * bytes, 0) : std::fill_n(row + edge * bytes, (columns - edge) * bytes, 0);
    }
  }
  if (x.is_tracked()) {
    record("TriangleBackward", Keeps::kNothing, {&x}, {&y},
           [=](Backward& pass) { pass.set(0, triangle(pass.grad(), diagonal, is_upper)); });
  }
  return y;
}

template <bool kIsUpper>
Object triangle_entry(Call& call) {
  Tensor x = call.tensor(0);
  int64_t diagonal = std::clamp<int64_t>(call.integer(1), -INT64_MAX / 2, INT64_MAX / 2);
  return call.require(x.ndim() >= 2) ? call.result(triangle(x, diagonal, kIsUpper)) : Object();
}

Object diag_embed(Call& call) {
  Tensor x = call.tensor(0);
  int64_t offset = call.integer(1);
  int rank = x.ndim() + 1, first = call.dim(2, rank), second = call.dim(3, rank);
  if (!call.require(rank > 1 && first != second && std::abs(offset) < 1 << 14)) return {};
  int64_t side = x.shape.back() + std::abs(offset);
  if (side > (1 << 28) / x.numel()) return {};
  Dims shape;
  for (int d = 0, next = 0; d < rank; ++d) shape.push_back(d == first || d == second ? side : x.shape[next++]);
  Move move{[=](const Array& a) { return diagonal_of(a, offset, first, second); }, [](const Array& a) { return a; }};
  return call.result(moved(x, shape, {move}, 0));
}

// The diagonal of a matrix, as a copy or as its sum.
template <bool kSums>
Object of_diagonal(Call& call) {
  Tensor x = call.tensor(0);
  int64_t offset = kSums ? 0 : call.integer(1);
  if (!call.require(x.ndim() == 2 && offset > -x.shape[0] && offset < x.shape[1] && (!kSums || is_float(x.dtype))))
    return {};
  Tensor line = slice(x, [=](const Array& a) { return diagonal_of(a, offset, 0, 1); });
  return call.result(kSums ? sum(line, 1, false) : clone(line));
}

// The last three dimensions are seen as `parts`, which are put in that order, and then seen as `merged`.
Object regrouped(Call& call, const Tensor& x, const Dims& parts, const Dims& order, const Dims& merged) {
  Dims lead = x.shape.slice(0, x.ndim() - 3), moved{0};
  for (int64_t d : order) moved.push_back(d + 1);
  return call.result(reshape(clone(permute(reshape(x, Dims{lead.product()} + parts), moved)), lead + merged));
}

template <bool kShuffles>
Object move_pixels(Call& call) {
  Tensor x = call.tensor(0);
  int64_t r = call.integer(1);
  if (!call.require(x.ndim() >= 3 && r > 0 && r < 1 << 15)) return {};
  int64_t channels = x.shape[x.ndim() - 3], height = x.shape[x.ndim() - 2], width = x.shape.back();
  if (kShuffles ? channels % (r * r) : height % r || width % r) return {};
  if (kShuffles)
    return regrouped(call, x, {channels / r / r, r, r, height, width}, {0, 3, 1, 4, 2},
                     {channels / r / r, height * r, width * r});
  return regrouped(call, x, {channels, height / r, r, width / r, r}, {0, 2, 4, 1, 3},
                   {channels * r * r, height / r, width / r});
}

const Entries entries{
    {"pixel_shuffle", "input upscale_factor", move_pixels<true>},
    {"pixel_unshuffle", "input downscale_factor", move_pixels<false>},
    {"constant_pad_nd", "input pad value", constant_pad},
    {"F.pad", "input pad mode value", pad},
    {"roll", "input shifts dims", roll},
    {"flip", "input along dims", flip},
    {"repeat", "input counts", repeat<false>},
    {"tile", "input counts", repeat<true>},
    {"tril", "input diagonal", triangle_entry<false>},
    {"triu", "input diagonal", triangle_entry<true>},
    {"diag", "input diagonal", of_diagonal<false>},
    {"trace", "input", of_diagonal<true>},
    {"diag_embed", "input offset dim1 dim2", diag_embed},
};

}  // namespace
}  // namespace flowshim
