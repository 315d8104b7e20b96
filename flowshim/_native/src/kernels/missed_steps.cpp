#include "missed_steps.h"

#include <cmath>
#include <vector>

#include "lines.h"

namespace flowshim::kernels {

using namespace simd;

namespace {

FLOWSHIM_INLINE Vec chebyshev(const float* series, int terms, Vec x) {
  Vec nearer{}, further{};
  for (int term = terms - 1; term > 0; --term) {
    Vec next = (series[term] - further) + 2 * x * nearer;
    further = nearer, nearer = next;
  }
  return (series[0] - further) + x * nearer;
}

}  // namespace

void skip_steps(const TableRows& rows, const float* factors, const float* drift, int terms) {
  const float* square = rows.third ? rows.third : rows.second;
  parallel_for(rows.count, rows.width * (4 + terms), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float *factor = factors + row * kSkipFactors, *own = drift ? drift + row * (terms + 1) : nullptr;
      Row{row * rows.width, rows.width, row}.each([&](Spot at) INLINED {
        Vec weight = at(rows.weight), mean = rows.mean ? at(rows.mean) : Vec{};
        if (own) {
          Vec y = 1 / (own[0] * sqrt(at(square)) + 1);
          weight += mean * y * chebyshev(own + 1, terms, 2 * y - 1);
        }
        at.set(rows.weight, factor[1] == 0 ? factor[0] * weight : factor[0] * weight + factor[1] * mean);
        if (rows.mean) at.set(rows.mean, factor[2] == 0 ? factor[3] * mean : factor[3] * mean + factor[2] * weight);
        if (rows.second) at.set(rows.second, factor[4] * at(rows.second));
        if (rows.third) at.set(rows.third, factor[5] * at(rows.third));
      });
    }
  });
}

void replay_steps(const TableRows& rows, const float* steps, const int64_t* first, const int64_t* counts, int order) {
  parallel_for(rows.count, rows.width * 100, [&](int64_t begin, int64_t end) {
    std::vector<float> roots(rows.width);
    Row line{0, rows.width, 0};
    for (int64_t row = begin; row < end; ++row) {
      float* weight = rows.weight + row * rows.width;
      const float *mean = rows.mean + row * rows.width, *square = rows.second + row * rows.width;
      line.each([&](Spot at) INLINED { at.set(roots.data(), sqrt(abs(at(square)))); });
      float pull = 1, spread = 1;  // what is left of the mean, and of the root
      for (int64_t i = 0; i < counts[row]; ++i) {
        const float* step = steps + (first[row] + i) * kStepFields;
        float length = order == 1 ? line.sum([&](Spot at) INLINED { return abs(at(weight)); })[0]
                                  : std::sqrt(line.sum([&](Spot at) INLINED { return at(weight) * at(weight); })[0]);
        float keep = step[0] / std::max(length, 1e-12f), push = step[1] * pull;
        pull *= step[2], spread *= step[3];
        float rate = step[4] * pull, scale = step[5] * spread, eps = step[6];
        line.each([&](Spot at) INLINED {
          at.set(weight, keep * at(weight) + at(mean) * (push - rate / (scale * at(roots.data()) + eps)));
        });
      }
    }
  });
}

}  // namespace flowshim::kernels
