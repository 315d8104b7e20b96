#include "scatters.h"

#include "lines.h"
#include "strided.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Rows of a large table are rarely in the cache, and the hardware cannot guess the next one.
constexpr int64_t kRowsAhead = 8;

FLOWSHIM_INLINE void prefetch_row(const void* row, int64_t bytes) {
  for (int64_t done = 0; done < std::min<int64_t>(bytes, 512) + 63; done += 64)
    __builtin_prefetch(static_cast<const char*>(row) + done);
}

// Calls f(element of `part`, element of the table) for each index, in their order. Only a reader gets threads.
template <class T, class F>
void for_elements(const Array& part, const Array& table, int dim, const Array& indices, bool only_reads, F f) {
  Array origin(table.data, table.dtype, indices.shape, table.strides.with(dim, 0));
  const Array* operands[] = {&part, &origin, &indices};
  Walk walk(operands, 3);
  int64_t step = table.strides[dim], steps[] = {walk.column_step(0), walk.column_step(1), walk.column_step(2)};
  LongWork work(only_reads ? 0 : part.numel());
  walk.for_tiles(only_reads ? 2 : 0, [&, step](const int64_t* offsets, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; ++r) {
      T* own = part.as<T>() + offsets[0] + r * walk.row_step(0);
      T* whole = table.as<T>() + offsets[1] + r * walk.row_step(1);
      const int64_t* index = indices.as<int64_t>() + offsets[2] + r * walk.row_step(2);
      if (steps[0] == 1 && steps[1] == 1 && steps[2] == 0) {
        if (r + kRowsAhead < rows) {
          prefetch_row(whole + kRowsAhead * walk.row_step(1) + index[kRowsAhead * walk.row_step(2)] * step,
                       columns * sizeof(T));
        }
        T* row = whole + *index * step;
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) f(own[c], row[c]);
        continue;
      }
      for (int64_t c = 0, a = steps[0], b = steps[1], i = steps[2]; c < columns; ++c)
        f(own[c * a], whole[c * b + index[c * i] * step]);
    }
  });
}

template <class F>
void with_type_of_size(DType dtype, F f) {
  int64_t bytes = item_size(dtype);
  bytes == 1 ? f(uint8_t{}) : bytes == 2 ? f(uint16_t{}) : bytes == 4 ? f(uint32_t{}) : f(uint64_t{});
}

// Calls f(id, factor) for the members of one bag.
template <class T, class F>
FLOWSHIM_INLINE void for_members(const Bags& bags, int64_t bag, const T* table, F f) {
  int64_t first = bag ? bags.ends[bag - 1] : 0, last = bags.ends[bag], all = bags.ends[bags.count - 1];
  T share = bags.averages ? T(1) / (last - first - std::count(bags.ids + first, bags.ids + last, bags.padding)) : 1;
  for (int64_t i = first; i < last; ++i) {
    if (i + 2 * kRowsAhead < all)
      prefetch_row(table + bags.ids[i + 2 * kRowsAhead] * bags.width, bags.width * sizeof(T));
    if (bags.ids[i] != bags.padding) f(bags.ids[i], bags.weights ? static_cast<const T*>(bags.weights)[i] : share);
  }
}

template <class T>
FLOWSHIM_INLINE void add_row(T* to, const T* from, T factor, int64_t width) {
  RowOf<T>{0, width, 0}.each([=](Spot at) INLINED { at.set(to, at(to) + factor * at(from)); });
}

}  // namespace

void gather_along(const Array& picked, const Array& table, int dim, const Array& indices) {
  with_type_of_size(table.dtype, [&](auto zero) {
    for_elements<decltype(zero)>(picked, table, dim, indices, true, [](auto& own, auto& whole) { own = whole; });
  });
}

void scatter_along(Combine combine, const Array& table, const Array& source, int dim, const Array& indices) {
  auto run = [&](auto zero, auto f) { for_elements<decltype(zero)>(source, table, dim, indices, false, f); };
  if (combine == Combine::kAssign) {
    return with_type_of_size(table.dtype, [&](auto zero) { run(zero, [](auto& own, auto& whole) { whole = own; }); });
  }
  with_computed_type(table.dtype, [&](auto zero) {
    switch (combine) {
      case Combine::kAdd:
        return run(zero, [](auto own, auto& whole) { whole += own; });
      case Combine::kMultiply:
        return run(zero, [](auto own, auto& whole) { whole *= own; });
      case Combine::kMax:
        return run(zero, [](auto own, auto& whole) { whole = (own > whole) | (own != own) ? own : whole; });
      default:
        return run(zero, [](auto own, auto& whole) { whole = (own < whole) | (own != own) ? own : whole; });
    }
  });
}

void count_winners(const Array& counts, const Array& extremes, const Array& source, int dim, const Array& indices) {
  with_real_type(source.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_elements<T>(
        source, extremes, dim, indices, false,
        [apart = counts.as<T>() - extremes.as<T>()](T own, T& whole) { (&whole)[apart] += own == whole ? 1 : 0; });
  });
}

void share_among_winners(const Array& out, const Array& shares, const Array& extremes, const Array& source, int dim,
                         const Array& indices) {
  with_real_type(source.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_elements<T>(out, extremes, dim, indices, true,
                    [apart = shares.as<T>() - extremes.as<T>(), from = source.as<T>() - out.as<T>()](T& own, T& whole) {
                      own = ((&own)[from] == whole ? 1 : 0) * (&whole)[apart];
                    });
  });
}

void sum_bags(const Array& out, const void* rows, const Bags& bags) {
  with_real_type(out.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto* table = static_cast<const T*>(rows);
    parallel_for(bags.count, 4 * bags.width * (bags.ends[bags.count - 1] / bags.count + 1),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t bag = begin; bag < end; ++bag) {
                     T* total = out.as<T>() + bag * bags.width;
                     std::fill_n(total, bags.width, 0);
                     for_members(bags, bag, table, [&](int64_t id, T factor) INLINED {
                       add_row(total, table + id * bags.width, factor, bags.width);
                     });
                   }
                 });
  });
}

void spread_bags(void* rows, const Array& grad, const Bags& bags) {
  with_real_type(grad.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto* table = static_cast<T*>(rows);
    for (int64_t bag = 0; bag < bags.count; ++bag) {
      for_members(bags, bag, table, [&](int64_t id, T factor) INLINED {
        add_row(table + id * bags.width, grad.as<T>() + bag * bags.width, factor, bags.width);
      });
    }
  });
}

void add_products(void* out, const void* dense, const Links& links) {
  with_real_type(links.values.dtype, [&](auto zero) {
    using T = decltype(zero);
    int64_t count = links.values.numel(), width = links.width;
    LongWork work(count * width);
    for (int64_t i = 0; i < count; ++i) {
      int64_t later = std::min(i + kRowsAhead, count - 1);
      prefetch_row(static_cast<const T*>(dense) + links.columns[later] * width, width * sizeof(T));
      if (links.rows[later] != links.rows[later - (later > 0)])
        prefetch_row(static_cast<T*>(out) + links.rows[later] * width, width * sizeof(T));
      add_row(static_cast<T*>(out) + links.rows[i] * width, static_cast<const T*>(dense) + links.columns[i] * width,
              links.values.as<T>()[i], width);
    }
  });
}

void dot_rows(const Links& links, const void* by_row, const void* by_column) {
  with_real_type(links.values.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(links.values.numel(), 2 * links.width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T *a = static_cast<const T*>(by_row) + links.rows[i] * links.width,
                *b = static_cast<const T*>(by_column) + links.columns[i] * links.width;
        links.values.as<T>()[i] = RowOf<T>{0, links.width, 0}.sum([=](Spot at) INLINED { return at(a) * at(b); })[0];
      }
    });
  });
}

}  // namespace flowshim::kernels
