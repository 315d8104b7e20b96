// OneFlow starts an nn.Graph's job, and only then puts it in a queue. A job that ended in between was taken from the
// empty queue, which crashed the process.
#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include "adapter.h"

namespace flowshim {
namespace {

struct Queues {
  std::mutex mutex;
  std::condition_variable grown;
  std::unordered_map<void*, int> lengths;  // by the stream's policy
};
Queues& queues = *new Queues;  // never destroyed: OneFlow's threads outlive static destructors

void (*stock_enqueue)(void* policy, const void* graph);
void (*stock_dequeue)(void* policy);

void enqueue(void* policy, const void* graph) {
  stock_enqueue(policy, graph);
  std::lock_guard<std::mutex> lock(queues.mutex);
  ++queues.lengths[policy];
  queues.grown.notify_all();
}

void dequeue(void* policy) {
  {
    std::unique_lock<std::mutex> lock(queues.mutex);
    queues.grown.wait(lock, [policy] { return queues.lengths[policy] > 0; });
    --queues.lengths[policy];
  }
  stock_dequeue(policy);
}

}  // namespace

void order_graph_jobs() {
  stock_enqueue =
      intercept("_ZN7oneflow2vm19LazyJobStreamPolicy14EnqueueNNGraphERKSt10shared_ptrINS_9NNGraphIfEE", enqueue);
  stock_dequeue = intercept("_ZN7oneflow2vm19LazyJobStreamPolicy14DequeueNNGraphEv", dequeue);
}

}  // namespace flowshim
